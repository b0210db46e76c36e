// The calls of the CUDA runtime, the driver and cuBLAS that PyTorch makes. Kernels compute nothing.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "device.h"

namespace {
constexpr double KERNEL_NS = 4000, BLOCK_NS = 3, DEVICE_BYTES_PER_NS = 1000, PCIE_BYTES_PER_NS = 25;

struct Event {
  bool timing;
  int device = 0;
  Stamp stamp;
  std::set<size_t> follows;  // for an event inside a graph: the nodes that come before it
  Graph* capture = nullptr;
  std::shared_ptr<Stamp> at_launch;  // for an event inside a graph: its stamp in the current launch
};
struct Allocation { size_t bytes; cudaMemoryType type; int device; };
struct Configuration { dim3 grid, block; size_t shared; void* stream; };
struct Capture { Graph* graph; cudaStreamCaptureMode mode; pid_t thread; };

auto& allocations = *new std::map<uintptr_t, Allocation, std::greater<>>;
auto& captures = *new std::vector<Capture>;
std::set<const void*>& spin_kernels() {
  static auto* kernels = new std::set<const void*>;
  return *kernels;
}
size_t capacity() { return size_t(setting("STANDIN_MEMORY_MIB", 40 << 10)) << 20; }
// What this process holds on each device.
size_t used[DEVICES];
std::atomic<long> contexts, synchronizations, timing_events;
thread_local std::vector<Configuration> configurations;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
thread_local cudaError_t last_error = cudaSuccess;

cudaError_t fail(cudaError_t error) { return last_error = error; }
Event& event_of(cudaEvent_t handle) { return *reinterpret_cast<Event*>(handle); }

// Queries and synchronisations end a capture, by the rules of cudaThreadExchangeStreamCaptureMode.
bool breaks_capture() {
  bool broke = false;
  for (Capture& capture : captures) {
    bool own = capture.thread == gettid() && capture.mode != cudaStreamCaptureModeRelaxed;
    bool global = capture.mode == cudaStreamCaptureModeGlobal && thread_mode == cudaStreamCaptureModeGlobal;
    if (thread_mode != cudaStreamCaptureModeRelaxed && (own || global)) broke = capture.graph->invalid = true;
  }
  return broke;
}

const Allocation* allocation_of(const void* pointer) {
  auto address = reinterpret_cast<uintptr_t>(pointer);
  auto found = allocations.lower_bound(address);
  return found != allocations.end() && address < found->first + found->second.bytes ? &found->second : nullptr;
}

cudaError_t allocate(void** pointer, size_t bytes, cudaMemoryType type) {
  Lock lock(big_lock());
  if (type == cudaMemoryTypeDevice) {
    if (used[current_device] + bytes > capacity()) return fail(cudaErrorMemoryAllocation);
    used[current_device] += bytes;
  }
  *pointer = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  allocations[reinterpret_cast<uintptr_t>(*pointer)] = {bytes, type, current_device};
  contexts |= 1 << current_device;
  return cudaSuccess;
}

cudaError_t release(void* pointer) {
  Lock lock(big_lock());
  auto found = allocations.find(reinterpret_cast<uintptr_t>(pointer));
  if (found == allocations.end()) return cudaSuccess;
  synchronize(lock, found->second.device);
  if (found->second.type == cudaMemoryTypeDevice) used[found->second.device] -= found->second.bytes;
  munmap(pointer, found->second.bytes + 1);
  allocations.erase(found);
  lock.unlock();
  if (double micros = setting("STANDIN_FREE_US", 0)) usleep(micros);
  return cudaSuccess;
}

Operation after(Stamp stamp) {
  return [stamp](Nanos start) { return *stamp == PENDING ? PENDING : std::max(start, *stamp); };
}
Nanos instant(Nanos start) { return start; }

cudaError_t kernel(const void* function, dim3 grid, void** args, void* stream) {
  bool spins = spin_kernels().count(function);  // torch.cuda._sleep(cycles), at 1 GHz
  launch(stream, spins ? *static_cast<int64_t*>(args[0]) : KERNEL_NS + BLOCK_NS * grid.x * grid.y * grid.z);
  return cudaSuccess;
}

int gemm(void** handle, double m, double n, double k, double batch = 1) {
  static double flops_per_ns = setting("STANDIN_TFLOPS", 100) * 1e3;
  launch(*handle, KERNEL_NS + 2 * m * n * k * batch / flops_per_ns);
  return 0;
}
}  // namespace

#define SUCCEEDS(...) { __VA_ARGS__; return cudaSuccess; }
#define LOCKED(...) { Lock lock(big_lock()); __VA_ARGS__; return cudaSuccess; }
#define UNLESS_CAPTURING if (breaks_capture()) return fail(cudaErrorStreamCaptureUnsupported)

extern "C" {
// For a job to read through ctypes: a bit for each device that it touched, and two counts.
long standin_contexts() { return contexts; }
long standin_synchronizations() { return synchronizations; }
long standin_timing_events() { return timing_events; }

// Devices
cudaError_t cudaGetDeviceCount(int* count) SUCCEEDS(*count = DEVICES)
cudaError_t cudaGetDevice(int* device) SUCCEEDS(*device = current_device)
cudaError_t cudaSetDevice(int device) SUCCEEDS(current_device = device; contexts |= 1 << device)
cudaError_t cudaDriverGetVersion(int* version) SUCCEEDS(*version = CUDART_VERSION)
cudaError_t cudaRuntimeGetVersion(int* version) SUCCEEDS(*version = CUDART_VERSION)
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) SUCCEEDS(*can = 0)
cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) SUCCEEDS(snprintf(id, size, "0000:%02x:00.0", device + 1))
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) SUCCEEDS(*least = 0; *greatest = -5)
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) LOCKED(*total = capacity(); *free = *total - used[current_device])
cudaError_t cudaDeviceSynchronize() LOCKED(UNLESS_CAPTURING; ++synchronizations; synchronize(lock, current_device))
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* p, int device) {
  *p = {};
  strcpy(p->name, "Stand-in GPU");
  p->uuid.bytes[15] = p->pciBusID = device + 1;
  p->major = 8, p->totalGlobalMem = capacity(), p->multiProcessorCount = 108, p->warpSize = 32, p->l2CacheSize = 40 << 20;
  p->maxThreadsPerBlock = 1024, p->maxThreadsPerMultiProcessor = 2048, p->maxBlocksPerMultiProcessor = 32;
  p->regsPerBlock = p->regsPerMultiprocessor = 65536, p->unifiedAddressing = 1;
  p->sharedMemPerBlock = 48 << 10, p->sharedMemPerBlockOptin = p->sharedMemPerMultiprocessor = 163 << 10;
  p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024, p->maxThreadsDim[2] = 64;
  p->maxGridSize[0] = INT32_MAX, p->maxGridSize[1] = p->maxGridSize[2] = 65535;
  return cudaSuccess;
}
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::map<int, int> known = {
      {cudaDevAttrComputeCapabilityMajor, 8}, {cudaDevAttrMultiProcessorCount, 108}, {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMaxThreadsPerBlock, 1024}, {cudaDevAttrMaxThreadsPerMultiProcessor, 2048},
      {cudaDevAttrMaxGridDimX, INT32_MAX}, {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, 163 << 10}, {cudaDevAttrClockRate, 1'000'000}};
  *value = known.count(attribute) ? known.at(attribute) : 0;
  return cudaSuccess;
}

// Memory
cudaError_t cudaMalloc(void** pointer, size_t bytes) { return allocate(pointer, bytes, cudaMemoryTypeDevice); }
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) { return allocate(pointer, bytes, cudaMemoryTypeHost); }
cudaError_t cudaFree(void* pointer) { return release(pointer); }
cudaError_t cudaFreeHost(void* pointer) { return release(pointer); }
// For torch's pluggable allocator.
void* standin_malloc(size_t bytes, int, cudaStream_t) { void* pointer = nullptr; return cudaMalloc(&pointer, bytes), pointer; }
void standin_free(void* pointer, size_t, int, cudaStream_t) { cudaFree(pointer); }
// Enough of a pool for torch's cudaMallocAsync backend. It never gives memory back.
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) { return cudaMalloc(pointer, bytes); }
cudaError_t cudaFreeAsync(void*, cudaStream_t) SUCCEEDS()
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) SUCCEEDS(*pool = reinterpret_cast<cudaMemPool_t>(used + device))
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) SUCCEEDS()
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t, size_t) SUCCEEDS()
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr, void* value) LOCKED(
  *static_cast<uint64_t*>(value) = *reinterpret_cast<size_t*>(pool))
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) LOCKED(
  const Allocation* found = allocation_of(pointer);
  *attributes = {};
  if (found) attributes->type = found->type, attributes->device = found->device)
cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t handle) LOCKED(
  submit(stream_of(handle), [=](Stream& stream) {
    enqueue(stream, [=](Nanos start) {
      if (bytes <= MAX_COPIED) memset(to, value, bytes);
      return start + Nanos(KERNEL_NS + bytes / DEVICE_BYTES_PER_NS);
    });
  }))
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t handle) {
  Lock lock(big_lock());
  size_t moved = bytes <= MAX_COPIED ? bytes : 0;
  Nanos length = KERNEL_NS + bytes / (kind == cudaMemcpyDeviceToDevice ? DEVICE_BYTES_PER_NS : PCIE_BYTES_PER_NS);
  // Pageable memory is staged at once on the way in, and blocks the host on the way out.
  auto* begin = static_cast<const char*>(from);
  auto staged = allocation_of(from) ? nullptr : std::make_shared<std::vector<char>>(begin, begin + moved);
  Stream& target = stream_of(handle);
  submit(target, [=](Stream& stream) {
    enqueue(stream, [=](Nanos start) { return memmove(to, staged ? staged->data() : from, moved), start + length; });
  });
  if (!allocation_of(to)) ++synchronizations, block_until(lock, target.last);
  return cudaSuccess;
}

// Streams
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned, int priority) LOCKED(
  contexts |= 1 << current_device;
  *handle = reinterpret_cast<cudaStream_t>(new_stream(current_device, priority)))
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) { return cudaStreamCreateWithPriority(handle, flags, 0); }
cudaError_t cudaStreamCreate(cudaStream_t* handle) { return cudaStreamCreateWithPriority(handle, 0, 0); }
cudaError_t cudaStreamDestroy(cudaStream_t) SUCCEEDS()
cudaError_t cudaStreamGetPriority(cudaStream_t handle, int* priority) LOCKED(*priority = stream_of(handle).priority)
cudaError_t cudaStreamQuery(cudaStream_t handle) LOCKED(UNLESS_CAPTURING; if (*stream_of(handle).last > now()) return cudaErrorNotReady)
cudaError_t cudaStreamSynchronize(cudaStream_t handle) LOCKED(UNLESS_CAPTURING; ++synchronizations; block_until(lock, stream_of(handle).last))
cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned) {
  Lock lock(big_lock());
  Stream& target = stream_of(handle);
  Event& event = event_of(event_handle);
  if (event.capture) {
    if (!target.capture) (target.capture = event.capture)->streams.push_back(&target);
    target.follows.insert(event.follows.begin(), event.follows.end());
    target.capture->nodes.push_back({&target, [stamp = event.at_launch](Stream& stream) { enqueue(stream, after(*stamp)); }});
  } else if (event.stamp && !target.capture) {
    enqueue(target, after(event.stamp));
  }
  return cudaSuccess;
}

// Events
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) SUCCEEDS(
  contexts |= 1 << current_device;
  *handle = reinterpret_cast<cudaEvent_t>(new Event{.timing = !(flags & cudaEventDisableTiming)}))
cudaError_t cudaEventCreate(cudaEvent_t* handle) { return cudaEventCreateWithFlags(handle, 0); }
cudaError_t cudaEventDestroy(cudaEvent_t handle) LOCKED(delete &event_of(handle))
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event_handle, cudaStream_t handle, unsigned flags) {
  Lock lock(big_lock());
  Stream& target = stream_of(handle);
  Event& event = event_of(event_handle);
  timing_events += event.timing;
  event.capture = nullptr, event.device = target.device;
  if (!target.capture || flags & cudaEventRecordExternal) {
    submit(target, [&event](Stream& stream) {
      static Nanos cost = setting("STANDIN_EVENT_US", 0) * 1000;
      event.stamp = enqueue(stream, [length = event.timing * cost](Nanos start) { return start + length; });
      if (event.timing) fence(stream);
    });
  } else {
    event.capture = target.capture, event.at_launch = std::make_shared<Stamp>();
    event.follows = target.follows;
    target.capture->nodes.push_back({&target, [stamp = event.at_launch](Stream& stream) { *stamp = enqueue(stream, instant); }});
  }
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaEventRecordWithFlags(event, stream, 0); }
cudaError_t cudaEventQuery(cudaEvent_t handle) LOCKED(
  Event& event = event_of(handle);
  UNLESS_CAPTURING;
  if (event.capture) return fail(cudaErrorCapturedEvent);
  if (event.stamp && *event.stamp > now()) return cudaErrorNotReady)
cudaError_t cudaEventSynchronize(cudaEvent_t handle) LOCKED(
  UNLESS_CAPTURING;
  ++synchronizations;
  if (Stamp stamp = event_of(handle).stamp) block_until(lock, stamp))
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
  Lock lock(big_lock());
  Event &start = event_of(first), &end = event_of(second);
  if (!start.timing || !end.timing || !start.stamp || !end.stamp) return fail(cudaErrorInvalidResourceHandle);
  if (start.device != end.device) return fail(cudaErrorInvalidResourceHandle);
  if (std::max(*start.stamp, *end.stamp) > now()) return fail(cudaErrorNotReady);
  // Neighbouring devices drift in opposite directions.
  static double drift = setting("STANDIN_DRIFT_PPM", 0) / 1e6;
  *milliseconds = (*end.stamp - *start.stamp) * (1 + (start.device % 2 ? drift : -drift)) / 1e6;
  return cudaSuccess;
}

// Graphs
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) SUCCEEDS(std::swap(*mode, thread_mode))
cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static uint64_t ids = 0;
  Lock lock(big_lock());
  Stream& stream = stream_of(handle);
  stream.capture = new Graph{.streams = {&stream}, .id = ++ids};
  captures.push_back({stream.capture, mode, gettid()});
  return cudaSuccess;
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* out, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* count) {
  Lock lock(big_lock());
  Graph* graph = stream_of(handle).capture;
  *status = !graph ? cudaStreamCaptureStatusNone : graph->invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (graph && id) *id = graph->id;
  if (out) *out = reinterpret_cast<cudaGraph_t>(graph);
  if (count) *count = 0;
  return cudaSuccess;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) { return cudaStreamGetCaptureInfo(handle, status); }
cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* out) {
  Lock lock(big_lock());
  Graph* graph = stream_of(handle).capture;
  bool joined = graph->streams[0]->follows.size() == graph->works;
  for (Stream* stream : graph->streams) stream->capture = nullptr, stream->follows.clear();
  std::erase_if(captures, [&](Capture& capture) { return capture.graph == graph; });
  if (graph->invalid) return fail(cudaErrorStreamCaptureInvalidated);
  if (!joined) return fail(cudaErrorStreamCaptureUnjoined);
  // A launch runs the branches on streams of the graph's own.
  std::map<Stream*, Stream*> own;
  for (Stream*& stream : graph->streams) stream = own[stream] = new_stream(stream->device, 0);
  for (Graph::Node& node : graph->nodes) node.stream = own[node.stream];
  *out = reinterpret_cast<cudaGraph_t>(graph);
  return cudaSuccess;
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) SUCCEEDS(*count = reinterpret_cast<Graph*>(graph)->nodes.size())
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* out, cudaGraph_t graph, unsigned long long) SUCCEEDS(*out = reinterpret_cast<cudaGraphExec_t>(graph))
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  Lock lock(big_lock());
  Graph& graph = *reinterpret_cast<Graph*>(executable);
  Stream& target = stream_of(handle);
  for (Stream* stream : graph.streams) enqueue(*stream, after(target.last));
  for (Graph::Node& node : graph.nodes) node.recipe(*node.stream);
  for (Stream* stream : graph.streams) enqueue(target, after(stream->last));
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t) SUCCEEDS()
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) SUCCEEDS()

// Kernels
void** __cudaRegisterFatBinary(void*) { static void* handle; return &handle; }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}
void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  if (strstr(name, "11spin_kernel")) spin_kernels().insert(function);
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) SUCCEEDS(configurations.push_back({grid, block, shared, stream}))
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  Configuration& top = configurations.back();
  *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
  configurations.pop_back();
  return cudaSuccess;
}
cudaError_t __cudaGetKernel(const void** handle, const void* function) SUCCEEDS(*handle = function)
cudaError_t __cudaLaunchKernel(const void* function, dim3 grid, dim3, void** args, size_t, cudaStream_t stream) { return kernel(function, grid, args, stream); }
cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3, void** args, size_t, cudaStream_t stream) { return kernel(function, grid, args, stream); }
cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* c, const void* function, void** args) { return kernel(function, c->gridDim, args, c->stream); }
cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) SUCCEEDS()
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* a, const void*) SUCCEEDS(*a = {}; a->maxThreadsPerBlock = 1024; a->ptxVersion = a->binaryVersion = 80)
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) SUCCEEDS(*blocks = 2)

// The driver
int cuInit(unsigned) { return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) { return *flags = 0, *active = contexts >> device & 1, 0; }
int cuCtxGetCurrent(void** context) { return *context = &contexts, 0; }
int cuGetErrorString(int, const char** text) { return *text = "not supported by the stand-in GPU", 0; }
int standin_unsupported() { return 801; }
#if CUDART_VERSION >= 12050
cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long, cudaDriverEntryPointQueryResult* status) {
  void* found = dlsym(RTLD_DEFAULT, name);
  *function = found ? found : reinterpret_cast<void*>(standin_unsupported);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
#endif

// cuBLAS. A handle holds only its stream.
int cublasCreate_v2(void*** handle) { return *handle = new void*{}, 0; }
int cublasSetStream_v2(void** handle, void* stream) { return *handle = stream, 0; }
int cublasGetMathMode(void*, int* mode) { return *mode = 0; }
int cublasGetPointerMode_v2(void*, int* mode) { return *mode = 0; }
int cublasDestroy_v2() { return 0; }
int cublasSetMathMode() { return 0; }
int cublasSetPointerMode_v2() { return 0; }
int cublasSetWorkspace_v2() { return 0; }
int cublasSgemm_v2(void** handle, int, int, int m, int n, int k) { return gemm(handle, m, n, k); }
int cublasSgemmEx(void** handle, int, int, int m, int n, int k) { return gemm(handle, m, n, k); }
int cublasGemmEx(void** handle, int, int, int m, int n, int k) { return gemm(handle, m, n, k); }
int cublasSgemv_v2(void** handle, int, int m, int n) { return gemm(handle, m, n, 1); }
int cublasSdot_v2(void** handle, int n) { return gemm(handle, n, 1, 1); }
int cublasSgemmStridedBatched(void** handle, int, int, int m, int n, int k, void*, void*, int, long, void*, int, long, void*,
                              void*, int, long, int batch) { return gemm(handle, m, n, k, batch); }
int cublasGemmStridedBatchedEx(void** handle, int, int, int m, int n, int k, void*, void*, int, int, long, void*, int, int, long,
                               void*, void*, int, int, long, int batch) { return gemm(handle, m, n, k, batch); }
}
