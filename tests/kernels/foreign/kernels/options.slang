import library;

RWStructuredBuffer<uint> result;

[shader("compute")] [numthreads(1, 1, 1)]
void main() {
    result[0] = triple(BASE);
#if SWITCH
    result[1] = 1;
#endif
}
