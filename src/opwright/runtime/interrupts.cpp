// Lets Ctrl-C end a call. Python's own handler only sets a flag, which nothing reads until the call returns. So while a
// call is in a loop that may never end, another handler stands before it and counts the signals.
#include <pthread.h>
#include <signal.h>

#include "call.h"

namespace ow::runtime {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
int64_t signals = 0, watching_calls = 0;
struct sigaction previous;
bool is_installed = false;  // it stays so while the runtime of a wheel has put its own handler before this one

void count_signal(int number, siginfo_t* information, void* context) {
  __atomic_add_fetch(&signals, 1, __ATOMIC_RELAXED);
  previous.sa_flags& SA_SIGINFO ? previous.sa_sigaction(number, information, context) : previous.sa_handler(number);
}

void start_watching(Call& call) {
  pthread_mutex_lock(&mutex);
  if (call.signals_seen < 0) {
    struct sigaction current;
    sigaction(SIGINT, nullptr, &current);
    const bool is_handled = current.sa_handler != SIG_DFL && current.sa_handler != SIG_IGN;
    ++watching_calls;
    if (is_handled && !is_installed) {
      previous = current, is_installed = true;
      current.sa_sigaction = count_signal, current.sa_flags |= SA_SIGINFO;
      sigaction(SIGINT, &current, nullptr);
    }
    __atomic_store_n(&call.signals_seen, __atomic_load_n(&signals, __ATOMIC_RELAXED), __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&mutex);
}

}  // namespace

void poll_interrupts() {
  Call* const call = Call::active;
  if (!call) return;
  if (__atomic_load_n(&call->signals_seen, __ATOMIC_ACQUIRE) < 0) start_watching(*call);
  if (__atomic_load_n(&signals, __ATOMIC_RELAXED) != call->signals_seen) fail({interrupted});
}

void stop_watching_interrupts() noexcept {
  pthread_mutex_lock(&mutex);
  struct sigaction current;
  sigaction(SIGINT, nullptr, &current);
  if (--watching_calls == 0 && current.sa_sigaction == count_signal) {
    sigaction(SIGINT, &previous, nullptr);
    is_installed = false;
  }
  pthread_mutex_unlock(&mutex);
}

}  // namespace ow::runtime
