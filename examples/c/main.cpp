// out = silu(h Wg') * (h Wu') with h = rms_norm(x), for 1 to 64 tokens, compared with plain loops.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#include "block.h"

using Floats = std::vector<float>;
constexpr int max_tokens = 64, width = 128, hidden = 256;
constexpr float eps = 1e-6f;
static char reason[1024];

static void check(cl_int status) {
    if (status == CL_SUCCESS) return;
    std::fprintf(stderr, "OpenCL error %d %s\n", status, reason);
    std::exit(1);
}

static Floats noise(size_t count, float spread) {
    static std::mt19937 random;
    std::normal_distribution<float> normal(0, spread);
    Floats values(count);
    for (float &value : values) value = normal(random);
    return values;
}

static block_tensor upload(cl_context context, Floats values) {
    cl_int status;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, values.size() * sizeof(float), values.data(), &status);
    check(status);
    return {buffer, 0};
}

static double expected(const float *x, const float *scale, const float *gate_row, const float *up_row) {
    double squares = 0, gate = 0, up = 0;
    for (int i = 0; i < width; i++) squares += x[i] * x[i];
    for (int i = 0; i < width; i++) {
        const double h = x[i] * scale[i] / std::sqrt(squares / width + eps);
        gate += h * gate_row[i];
        up += h * up_row[i];
    }
    return gate / (1 + std::exp(-gate)) * up;
}

int main() {
    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, nullptr));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    cl_context context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, &status);
    check(status);

    // A plan holds its packed weights, so each linear layer has its own.
    block_options options = {};
    options.log = reason;
    options.log_size = sizeof reason;
    block_plan *norm, *to_gate, *to_up, *swiglu;
    check(block_norm_create(context, device, &options, &norm));
    check(block_linear_create(context, device, &options, &to_gate));
    check(block_linear_create(context, device, &options, &to_up));
    check(block_swiglu_create(context, device, &options, &swiglu));

    const Floats scale = noise(width, 1), gate_weights = noise(hidden * width, 0.1f), up_weights = noise(hidden * width, 0.1f);
    const block_tensor weight = upload(context, scale), wg = upload(context, gate_weights), wu = upload(context, up_weights);
    check(block_linear_pack(to_gate, queue, wg, 0, nullptr, nullptr));
    check(block_linear_pack(to_up, queue, wu, 0, nullptr, nullptr));

    Floats result(max_tokens * hidden);
    const block_tensor x = upload(context, Floats(max_tokens * width)), h = upload(context, Floats(max_tokens * width));
    const block_tensor gate = upload(context, result), up = upload(context, result), out = upload(context, result);
    int wrong = 0;
    for (int tokens = 1; tokens <= max_tokens; tokens++) {
        const Floats input = noise(tokens * width, 1);
        check(clEnqueueWriteBuffer(queue, x.buffer, CL_TRUE, 0, input.size() * sizeof(float), input.data(), 0, nullptr, nullptr));
        check(block_norm_run(norm, queue, x, weight, h, eps, tokens, 0, nullptr, nullptr));
        check(block_linear_run(to_gate, queue, h, gate, tokens, 0, nullptr, nullptr));
        check(block_linear_run(to_up, queue, h, up, tokens, 0, nullptr, nullptr));
        check(block_swiglu_run(swiglu, queue, gate, up, out, tokens, 0, nullptr, nullptr));
        check(clEnqueueReadBuffer(queue, out.buffer, CL_TRUE, 0, tokens * hidden * sizeof(float), result.data(), 0, nullptr, nullptr));
        for (int i = 0; i < tokens * hidden; i++) {
            const int token = i / hidden * width, row = i % hidden * width;
            const double wanted = expected(&input[token], scale.data(), &gate_weights[row], &up_weights[row]);
            wrong += !(std::abs(result[i] - wanted) < 1e-4);
        }
    }
    std::printf("1 to %d tokens: %d wrong results\n", max_tokens, wrong);

    for (block_plan *plan : {norm, to_gate, to_up, swiglu}) block_release(plan);
    for (const block_tensor &tensor : {weight, wg, wu, x, h, gate, up, out}) clReleaseMemObject(tensor.buffer);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return wrong != 0;
}
