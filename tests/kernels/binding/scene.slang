// One of each kind of binding.
import attributes;

struct Flags { uint low : 3; int high : 29; };
struct Particle { float3 position; float2 speed; Flags flags; };
struct Params { float gain; float2x2 turn; };

[shape("count")] StructuredBuffer<Particle> particles;
[shape("count")] RWStructuredBuffer<Particle> moved;
Texture2D<float4> photo;
SamplerState sampling;
[format("rgba8")] RWTexture2D<float4> picture;
ConstantBuffer<Params> params;

[grid("count")] [shader("compute")] [numthreads(1, 1, 1)]
void move(uint3 id : SV_DispatchThreadID, uniform uint count) {
    Particle particle = particles[id.x];
    particle.position.xy += params.gain * mul(params.turn, particle.speed);
    moved[id.x] = particle;
}

[grid("width, height")] [shader("compute")] [numthreads(1, 1, 1)]
void dim(uint3 id : SV_DispatchThreadID, uniform uint width, uniform uint height) {
    float4 colour = photo.SampleLevel(sampling, (id.xy + 0.5) / float2(width, height), 0);
    picture[id.xy] = float4(params.gain * colour.rgb, colour.a);
}

[shader("compute")] [numthreads(1, 1, 1)]
void follow(uint3 id : SV_DispatchThreadID, uniform uint* source, uniform uint* result) {
    result[id.x] = source[id.x] + 1;
}
