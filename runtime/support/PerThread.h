#pragma once

#include <cstddef>
#include <new>
#include <utility>

#include <pthread.h>

namespace fusec {

/// This thread's T. A `thread_local` would be dead by the time that the host's handlers for the end
/// of the thread or the process make a last call; this is made again.
template <typename T>
T &perThread() {
  alignas(T) static constinit thread_local std::byte storage[sizeof(T)]{};
  static constinit thread_local T *object = nullptr;
  if (object)
    return *object;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  static constinit pthread_key_t key = 0;
  static constinit bool hasKey = false;
  pthread_once(&once, [] {
    hasKey = pthread_key_create(&key, [](void *) { std::exchange(object, nullptr)->~T(); }) == 0;
  });
  object = new (storage) T();
  if (hasKey)
    pthread_setspecific(key, object);
  return *object;
}

} // namespace fusec
