// Uses the exports of test_host.py. It reads each input from, and writes each result to, a file of floats.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "big.h"
#include "kgen.h"
#include "net.h"

#define EXPECT(wanted, call) expect(wanted, call, __LINE__)
#define OK(call) EXPECT(CL_SUCCESS, call)

enum { FLOATS = 4096 };
static cl_context context;
static cl_device_id device;
static cl_command_queue queue;
static float data[FLOATS];
static char reason[200];

static void expect(long wanted, long got, int line) {
    if (got == wanted) return;
    fprintf(stderr, "line %d: got %ld, not %ld. %s\n", line, got, wanted, reason);
    exit(1);
}

// Whatever the file doesn't fill is NaN.
static cl_mem loaded(const char *name, size_t offset) {
    memset(data, 0xFF, sizeof data);
    if (name) {
        FILE *file = fopen(name, "rb");
        EXPECT(1, fread(data + offset, sizeof(float), FLOATS - offset, file) > 0);
        fclose(file);
    }
    return clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data, data, NULL);
}

static void store(const char *name, cl_mem buffer, cl_event after) {
    FILE *file = fopen(name, "wb");
    OK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof data, data, 1, &after, NULL));
    OK(clReleaseEvent(after));
    fwrite(data, sizeof data, 1, file);
    fclose(file);
}

static void refuse_what_the_device_lacks(void) {
    const big_options options = {NULL, NULL, 0, reason, sizeof reason};
    big_plan *plan;
    EXPECT(CL_INVALID_DEVICE, big_matmul_create(context, device, &options, &plan));
    EXPECT(1, !plan && strstr(reason, "Hopper"));
}

// The plan that runs comes from a saved binary, and has the caller's scratch.
static kgen_plan *reloaded_product(void) {
    kgen_options options = {NULL, NULL, 0, reason, sizeof reason};
    kgen_plan *plan;
    void *binary;
    OK(kgen_product_create(context, device, NULL, &plan));
    OK(kgen_save(plan, &binary, &options.binary_size));
    kgen_release(plan);
    options.binary = binary;
    EXPECT(CL_INVALID_BINARY, kgen_nothing_create(context, device, &options, &plan));
    ((char *)binary)[options.binary_size / 2] ^= 1;
    EXPECT(CL_INVALID_BINARY, kgen_product_create(context, device, &options, &plan));
    ((char *)binary)[options.binary_size / 2] ^= 1;
    options.binary_size -= 1;
    EXPECT(CL_INVALID_BINARY, kgen_product_create(context, device, &options, &plan));
    options.binary_size += 1;

    options.scratch = clCreateBuffer(context, 0, kgen_product_scratch_bytes - 1, NULL, NULL);
    EXPECT(CL_INVALID_BUFFER_SIZE, kgen_product_create(context, device, &options, &plan));
    clReleaseMemObject(options.scratch);
    options.scratch = clCreateBuffer(context, 0, kgen_product_scratch_bytes, NULL, NULL);
    OK(kgen_product_create(context, device, &options, &plan));
    clReleaseMemObject(options.scratch);
    free(binary);
    return plan;
}

static void run_the_product(void) {
    kgen_plan *plan = reloaded_product();
    const kgen_tensor a = {loaded("a", 3), 3}, b = {loaded("b", 0), 0}, bias = {loaded("bias", 4), 4};
    const kgen_tensor out = {loaded(NULL, 0), 8}, odd = {out.buffer, 1}, late = {out.buffer, FLOATS - 4};
    const kgen_tensor before = {out.buffer, -4}, on_a = {a.buffer, 8}, on_bias = {bias.buffer, 0};
    cl_event done, gate = clCreateUserEvent(context, NULL);
    EXPECT(CL_INVALID_OPERATION, kgen_product_run(plan, queue, a, out, 2, 1, 0, NULL, NULL));
    OK(kgen_product_pack(plan, queue, b, bias, 0, NULL, &done));
    OK(clReleaseMemObject(bias.buffer));  // the plan keeps what it reads
    memset(data, 0xFF, sizeof data);      // and reads only its packed copy of b
    OK(clEnqueueWriteBuffer(queue, b.buffer, CL_TRUE, 0, sizeof data, data, 1, &done, NULL));
    OK(clReleaseEvent(done));

    EXPECT(CL_INVALID_VALUE, kgen_product_run(plan, queue, a, out, 2, 0, 0, NULL, NULL));
    EXPECT(CL_INVALID_VALUE, kgen_product_run(plan, queue, a, out, 2, 25, 0, NULL, NULL));
    EXPECT(CL_INVALID_VALUE, kgen_product_run(plan, queue, a, odd, 2, 1, 0, NULL, NULL));
    EXPECT(CL_INVALID_VALUE, kgen_nothing_run(plan, queue, a, b, out, 0, NULL, NULL));
    EXPECT(CL_INVALID_BUFFER_SIZE, kgen_product_run(plan, queue, a, late, 2, 1, 0, NULL, NULL));
    EXPECT(CL_INVALID_BUFFER_SIZE, kgen_product_run(plan, queue, a, before, 2, 1, 0, NULL, NULL));
    EXPECT(CL_MEM_COPY_OVERLAP, kgen_product_run(plan, queue, a, on_a, 2, 1, 0, NULL, NULL));
    EXPECT(CL_MEM_COPY_OVERLAP, kgen_product_run(plan, queue, a, on_bias, 2, 1, 0, NULL, NULL));

    cl_int state;
    OK(kgen_product_run(plan, queue, a, out, 2, 7, 1, &gate, &done));
    OK(clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL));
    EXPECT(1, state >= CL_SUBMITTED);
    OK(clSetUserEventStatus(gate, CL_COMPLETE));
    store("product_7", out.buffer, done);
    OK(kgen_product_run(plan, queue, a, out, 2, 24, 0, NULL, &done));
    kgen_release(plan);
    store("product_24", out.buffer, done);

    OK(kgen_nothing_create(context, device, NULL, &plan));
    OK(kgen_nothing_run(plan, queue, a, b, out, 0, NULL, &done));
    OK(clWaitForEvents(1, &done));
    kgen_release(plan);
    OK(clReleaseEvent(done) | clReleaseEvent(gate));
    OK(clReleaseMemObject(a.buffer) | clReleaseMemObject(b.buffer) | clReleaseMemObject(out.buffer));
}

static void run_the_graph(void) {
    const net_tensor x = {loaded("a", 4), 4}, w = {loaded("b", 0), 0}, total = {loaded("bias", 0), 0};
    const net_tensor result = {loaded(NULL, 0), 0};
    net_plan *plan;
    cl_event done;
    OK(net_graph_create(context, device, NULL, &plan));
    OK(net_graph_pack(plan, queue, w, 0, NULL, NULL));
    OK(net_graph_run(plan, queue, x, total, result, 0, NULL, NULL));
    OK(net_graph_run(plan, queue, x, total, result, 0, NULL, &done));
    OK(clRetainEvent(done));
    store("graph_result", result.buffer, done);
    store("graph_total", total.buffer, done);
    net_release(plan);
    OK(clReleaseMemObject(x.buffer) | clReleaseMemObject(w.buffer));
    OK(clReleaseMemObject(total.buffer) | clReleaseMemObject(result.buffer));
}

int main(void) {
    cl_platform_id platforms[16];
    cl_uint count;
    OK(clGetPlatformIDs(16, platforms, &count));
    for (cl_uint i = 0; i < count; i++) {
        char name[200];
        OK(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, NULL));
        if (strstr(name, "Portable")) OK(clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, NULL));
    }
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL);
    refuse_what_the_device_lacks();
    run_the_product();
    run_the_graph();
    OK(clFinish(queue));
    OK(clReleaseCommandQueue(queue) | clReleaseContext(context));
    return 0;
}
