// Streams and events in simulated time. An operation gets its end time as soon as all that it
// depends on has one, which is usually before that time; the host sees it end when its clock gets there.
#pragma once
#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

using Nanos = int64_t;
constexpr Nanos PENDING = INT64_MAX;
constexpr int DEVICES = 8;
constexpr size_t MAX_COPIED = 64 << 10;  // larger copies and messages take their time but move no data

struct Stream;
using Stamp = std::shared_ptr<Nanos>;
// Given its start, returns its end, or PENDING to be asked again.
using Operation = std::function<Nanos(Nanos start)>;
// Queues something on a stream: at once, or at each launch of the graph that captured it.
using Recipe = std::function<void(Stream&)>;

struct Graph {
  struct Node { Stream* stream; Recipe recipe; };
  std::vector<Node> nodes;
  std::vector<Stream*> streams;
  uint64_t id = 0;
  size_t works = 0;  // the nodes that do something, all of which the first stream must come to follow
  bool invalid = false;
};

struct Stream {
  struct Queued { Nanos issued; Operation operation; Stamp end, fence; };
  int device = 0, priority = 0;
  bool is_default = false;
  Nanos free_at = 0;
  std::deque<Queued> queue;
  Stamp last = std::make_shared<Nanos>(0);
  Graph* capture = nullptr;
  std::set<size_t> follows;
};

inline double setting(const char* name, double otherwise) {
  const char* text = getenv(name);
  return text ? atof(text) : otherwise;
}

using Lock = std::unique_lock<std::mutex>;
std::mutex& big_lock();
Nanos now();
void sleep_until(Nanos time);
Stream& stream_of(void* handle);
Stream* new_stream(int device, int priority);
// These need the lock.
Stamp enqueue(Stream& stream, Operation operation);
// With one hardware queue, holds all later work of the device behind this stream's last operation.
void fence(Stream& stream);
void submit(Stream& stream, Recipe recipe);
void block_until(Lock& lock, Stamp stamp);
void synchronize(Lock& lock, int device);
void launch(void* stream, double nanos);
// Tells the other processes of the job that a message was posted.
void ring();
// Maps zeroed memory that all processes of the job share under this name.
void* shared_memory(const char* name, size_t bytes);
extern thread_local int current_device;
