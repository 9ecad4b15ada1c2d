// A picture as a sum of Gaussian splats. hostrt derives the gradients of `render`.
import attributes;
import gradients;

// A splat is cut off at REACH of its sizes, and its sizes are limited so that it touches at most SPAN x SPAN tiles.
static const float REACH = 3, LARGEST = (SPAN - 1) * TILE / (2 * REACH), SMALLEST = 0.4;

struct Splat : IDifferentiable {
    float3 colour;
    float angle;
    float2 centre;  // in pixels
    float2 size;    // before it is brought between the limits

    [Differentiable] float2 sizes() { return SMALLEST + (LARGEST - SMALLEST) / (1 + exp(-size)); }
};

// A splat's shape as the matrix that takes a pixel's offset to units of its sizes, which is cheaper to draw.
[Differentiable]
float2x2 squeeze(Splat splat) {
    float2 along = float2(cos(splat.angle), sin(splat.angle)), sizes = splat.sizes();
    return float2x2(along / sizes.x, float2(-along.y, along.x) / sizes.y);
}

// The number of one of the tiles that a splat may touch, or that of no tile.
int tile_of(Splat splat, int choice, int tiles_across) {
    float2 along = abs(float2(cos(splat.angle), sin(splat.angle))), sizes = splat.sizes();
    float2 reach = REACH * float2(length(along * sizes), length(along.yx * sizes));
    int2 tile = int2(floor((splat.centre - reach) / TILE)) + int2(choice % SPAN, choice / SPAN);
    bool is_touched = all(tile >= 0) && all(tile < tiles_across) && all(tile * TILE < splat.centre + reach);
    return is_touched ? tile.y * tiles_across + tile.x : tiles_across * tiles_across;
}

void adam(inout float value, inout float mean, inout float square, float gradient, float rate, float step, float steps) {
    mean = lerp(gradient, mean, 0.9);
    square = lerp(gradient * gradient, square, 0.99);
    float slowing = 0.5 + 0.5 * cos(3.14159 * step / steps);
    value -= rate * slowing * mean / (1 - pow(0.9, step)) / (sqrt(square / (1 - pow(0.99, step))) + 1e-8);
}

DiffBuffer<Splat> splats;
DiffBuffer<float4> squeezes;
StructuredBuffer<int> pairs;   // of a splat and a choice, sorted by tile
StructuredBuffer<int> starts;  // the first pair of each tile
[shape("size, size")] [overwrites] RWDiffBuffer<float3> picture;

// The backward kernel computes this again, so its loop has nothing to save.
[Differentiable] [PreferRecompute(SideEffectBehavior.Allow)]
float3 shade(int pair, float2 pixel) {
    uint own = pairs[pair] / (SPAN * SPAN);
    float2 offset = mul(float2x2(squeezes[own]), pixel - splats[own].centre);
    return splats[own].colour * max(exp(-0.5 * dot(offset, offset)) - exp(-0.5 * REACH * REACH), 0);
}

// A workgroup draws a tile.
[Differentiable] [grid("size, size")] [shader("compute")] [numthreads(TILE, TILE, 1)]
void render(uint3 id : SV_DispatchThreadID, uniform uint size) {
    uint tile = id.y / TILE * (size / TILE) + id.x / TILE;
    int first = starts[tile], count = starts[tile + 1] - first;
    float3 colour = 0.5;
    [MaxIters(SPLATS)] for (int at = 0; at < count; at++) colour += shade(first + at, float2(id.xy) + 0.5);
    picture[id.y * size + id.x] = colour;
}
