#include "device.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <thread>

thread_local int current_device = 0;

namespace {
constexpr size_t LAUNCH_QUEUE = 1024;  // the host blocks when it is this many launches ahead

// Never destroyed: torch's threads call in while the process exits.
auto& busy = *new std::vector<Stream*>;
auto& streams = *new std::vector<Stream*>;
auto& launched = *new std::deque<Stamp>;
auto& progressed = *new std::condition_variable;
std::atomic<double> slowdown{0};
std::atomic<Nanos> held_back{0};
auto* fences = new Stamp[DEVICES];

std::atomic<uint32_t>& bell() {
  static auto* word = static_cast<std::atomic<uint32_t>*>(shared_memory("bell", 4));
  return *word;
}

void advance() {
  for (bool moved = true; moved;) {
    moved = false;
    for (Stream* stream : busy)
      while (!stream->queue.empty()) {
        auto& head = stream->queue.front();
        Nanos fence = head.fence ? *head.fence : 0;
        if (fence == PENDING) break;
        Nanos end = head.operation(std::max({stream->free_at, head.issued, fence}));
        if (end == PENDING) break;
        if (stream->is_default) held_back += std::max<Nanos>(fence - std::max(stream->free_at, head.issued), 0);
        stream->free_at = *head.end = end;
        stream->queue.pop_front();
        moved = true;
      }
    std::erase_if(busy, [](Stream* stream) { return stream->queue.empty(); });
    if (moved) progressed.notify_all();
  }
}

void follow_peers() {
  for (;;) {
    uint32_t seen = bell();
    {
      Lock lock(big_lock());
      advance();
    }
    syscall(SYS_futex, &bell(), FUTEX_WAIT, seen, nullptr, nullptr, 0);
  }
}

double slowdown_of(int device) {
  if (slowdown) return slowdown;
  static const char* text = getenv("STANDIN_SLOW");
  int slow;
  double factor;
  return text && sscanf(text, "%d:%lf", &slow, &factor) == 2 && slow == device ? factor : 1;
}
}  // namespace

std::mutex& big_lock() {
  static auto* mutex = new std::mutex;
  return *mutex;
}

Nanos now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

void sleep_until(Nanos time) {
  timespec until{time / 1'000'000'000, time % 1'000'000'000};
  while (now() < time) clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
}

void* shared_memory(const char* name, size_t bytes) {
  const char* folder = getenv("STANDIN_DIR");
  int file = folder ? open((std::string(folder) + "/" + name).c_str(), O_CREAT | O_RDWR, 0600) : -1;
  if (file < 0 || ftruncate(file, bytes)) {
    fputs("stand-in GPU: STANDIN_DIR must name an empty folder that the ranks share\n", stderr);
    abort();
  }
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return memory;
}

void ring() {
  ++bell();
  syscall(SYS_futex, &bell(), FUTEX_WAKE, INT32_MAX, nullptr, nullptr, 0);
}

Stream* new_stream(int device, int priority) {
  return streams.emplace_back(new Stream{.device = device, .priority = priority});
}

Stream& stream_of(void* handle) {
  static Stream* defaults[DEVICES];
  if (reinterpret_cast<uintptr_t>(handle) > 2) return *static_cast<Stream*>(handle);
  Stream*& stream = defaults[current_device];
  if (!stream) (stream = new_stream(current_device, 0))->is_default = true;
  return *stream;
}

Stamp enqueue(Stream& stream, Operation operation) {
  static std::once_flag started;
  std::call_once(started, [] { std::thread(follow_peers).detach(); });
  if (stream.queue.empty()) busy.push_back(&stream);
  stream.last = std::make_shared<Nanos>(PENDING);
  stream.queue.push_back({now(), std::move(operation), stream.last, fences[stream.device]});
  advance();
  return stream.last;
}

void fence(Stream& stream) {
  static bool one_queue = setting("CUDA_DEVICE_MAX_CONNECTIONS", 8) == 1;
  if (one_queue) fences[stream.device] = stream.last;
}

void submit(Stream& stream, Recipe recipe) {
  if (!stream.capture) return recipe(stream);
  stream.capture->nodes.push_back({&stream, std::move(recipe)});
  stream.follows.insert(stream.capture->works++);
}

void block_until(Lock& lock, Stamp stamp) {
  progressed.wait(lock, [&] { return *stamp != PENDING; });
  lock.unlock();
  sleep_until(*stamp);
  lock.lock();
}

void synchronize(Lock& lock, int device) {
  std::vector<Stamp> ends;
  for (Stream* stream : streams)
    if (stream->device == device && *stream->last > now()) ends.push_back(stream->last);
  for (Stamp& end : ends) block_until(lock, end);
}

void launch(void* handle, double nanos) {
  static std::mt19937 seed(getpid());
  static std::normal_distribution<double> jitter(1, setting("STANDIN_JITTER", 0.01));
  Lock lock(big_lock());
  Stream& target = stream_of(handle);
  submit(target, [nanos](Stream& stream) {
    Nanos length = nanos * slowdown_of(stream.device) * jitter(seed);
    enqueue(stream, [length](Nanos start) { return start + length; });
  });
  if (target.capture) return;
  launched.push_back(target.last);
  if (launched.size() > LAUNCH_QUEUE) {
    Stamp oldest = launched.front();
    launched.pop_front();
    if (*oldest > now()) block_until(lock, oldest);
  }
}

// For a job to read through ctypes: how long timing events have held back its default stream.
extern "C" long standin_held_back() { return held_back; }

// For a job to plant a fault through ctypes: kernels launched from now on take this many times as long.
extern "C" void standin_slow(double factor) { slowdown = factor; }
