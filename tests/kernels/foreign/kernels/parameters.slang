[numthreads(1, 1, 1)]
void main(uniform RWStructuredBuffer<float> result, uniform Tuple<uint, float> pair) { result[pair._0] = pair._1; }
