// Hopper's copies and wgmma in portable OpenCL C, as the PTX manual describes them. Everything is synchronous.
enum { tf32, f16, bf16, registers, k_major, mn_major };

typedef struct {
    ulong data, outer_bytes, batch_bytes;
    uint inner, outer, batch, box_outer;
} Map;

static uint swizzled(uint address) { return address ^ (address >> 7 & 7) << 4; }

static void model_copy_bytes(__local uchar *to, __global const void *from, uint count) {
    for (uint i = 0; i < count; i++) to[i] = ((__global const uchar *)from)[i];
}

static void model_copy_box(__local uchar *storage, uint to, __global const uchar *at, int inner, int outer, int batch) {
    const Map map = *(__global const Map *)at;
    for (uint row = 0; row < map.box_outer; row++) {
        __global const ushort *from =
            (__global const ushort *)(map.data + batch * map.batch_bytes + (outer + row) * map.outer_bytes);
        for (uint i = 0; i < 64; i++) {
            const bool inside = inner + i < map.inner && outer + row < map.outer && batch < map.batch;
            *(__local ushort *)(storage + swizzled(to + row * 128 + 2 * i)) = inside ? from[inner + i] : 0;
        }
    }
}

static float decoded(uint word, int type, int k) {
    const ushort bits = word >> k % 2 * 16;
    if (type == tf32) return as_float(word & 0xFFFFE000u);
    return type == bf16 ? as_float((uint)bits << 16) : vload_half(0, (const half *)&bits);
}

static float tile_element(__local uchar *storage, uint tile, int type, int order, int row, int k) {
    if (order == mn_major) {
        return decoded(*(__local ushort *)(storage + swizzled(tile + row / 64 * 8192 + k * 128 + row % 64 * 2)), type, 0);
    }
    return decoded(*(__local uint *)(storage + swizzled(tile + row * 128 + (type == tf32 ? k : k / 2) * 4)), type, k);
}

__attribute__((noinline)) void model_wgmma(
    __local uchar *storage, __local uint *fragments, float *acc, int columns, int type,
    uint a, int a_order, uint b, int b_order, int accumulate) {
    const int t = get_local_id(0);
    for (int i = 0; i < columns / 2; i++) {
        const int lower = i / 2 % 2, row = t % 128 / 32 * 16 + t % 32 / 4 + 8 * lower;
        float sum = accumulate ? acc[i] : 0;
        for (int k = 0; k < (type == tf32 ? 8 : 16); k++) {
            const int word = type == tf32 ? k : k / 2;
            const float x = a_order == registers
                ? decoded(fragments[(t / 4 * 4 + word % 4) * 4 + word / 4 * 2 + lower], type, k)
                : tile_element(storage, a, type, a_order, row, k);
            sum += x * tile_element(storage, b, type, b_order, i / 4 * 8 + t % 4 * 2 + i % 2, k);
        }
        acc[i] = sum;
    }
}

#define SYNC barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define POST(a) SYNC; for (int f = 0; f < 4; f++) fragments[4 * t + f] = (a)[f]; SYNC
#define shared_address(p) 0u
#define arrive(mbarrier)
#define copy_bytes(to, from, count, mbarrier) model_copy_bytes(storage + (to), from, count)
#define copy_box(to, map, inner, outer, batch, mbarrier) model_copy_box(storage, to, map, inner, outer, batch)
#define build_map(map, draft, data, inner, outer, batch, outer_bytes, batch_bytes, box) \
    if (t == 0) *(__global Map *)(map) = (Map){(ulong)(data), outer_bytes, batch_bytes, inner, outer, batch, box}
