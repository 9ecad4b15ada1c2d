// One step of gravity between all pairs of bodies, and a picture of where they are.
import attributes;

struct Body {
    float3 position;
    float mass;
    float3 velocity;
};

struct Physics {
    float seconds;
    float softening;  // keeps the force between close bodies finite
};

[shape("count")] StructuredBuffer<Body> bodies;
[shape("count")] [overwrites] RWStructuredBuffer<Body> moved;
[shape("size, size")] RWStructuredBuffer<uint> density;
ConstantBuffer<Physics> physics;

[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void step(uint3 id : SV_DispatchThreadID, uniform uint count) {
    if (id.x >= count) return;
    Body body = bodies[id.x];
    for (uint other = 0; other < count; other++) {
        float3 apart = bodies[other].position - body.position;
        float nearness = rsqrt(dot(apart, apart) + physics.softening * physics.softening);
        body.velocity += physics.seconds * bodies[other].mass * nearness * nearness * nearness * apart;
    }
    body.position += physics.seconds * body.velocity;
    moved[id.x] = body;
}

[grid("count")] [shader("compute")] [numthreads(64, 1, 1)]
void draw(uint3 id : SV_DispatchThreadID, uniform uint count, uniform uint size, uniform float2x3 view) {
    if (id.x >= count) return;
    float2 pixel = (mul(view, bodies[id.x].position) + 0.5) * size;
    if (all(pixel >= 0) && all(pixel < size)) InterlockedAdd(density[uint(pixel.y) * size + uint(pixel.x)], 1);
}
