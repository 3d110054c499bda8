/* Stopping the command. The session is cancelled first, which ends a compiler and removes its files. */
#include "frontend/command/command.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* For work that does not look for a cancellation, such as planning or a GPU's kernel. */
enum { GRACE_SECONDS = 1 };

static const int STOPS[] = {SIGINT, SIGTERM, SIGHUP};
static berth_session *_Atomic watched;
static atomic_int caught;

static void on_grace_over(int number) {
  (void)number;
  signal(caught, SIG_DFL);
  raise(caught);
}

/* Only the first stop counts. `timeout` sends its signal twice, to the command and to its process group. */
static void on_stop(int number) {
  int none = 0;
  if (!atomic_compare_exchange_strong(&caught, &none, number)) return;

  berth_cancel(watched);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_grace_over}, NULL);
  alarm(GRACE_SECONDS);
}

void catch_signals(berth_session *session) {
  watched = session;
  signal(SIGXFSZ, SIG_IGN); /* so that a file's size limit is an error, like a full disk */
  for (size_t i = 0; i < sizeof STOPS / sizeof *STOPS; i++)
    if (signal(STOPS[i], SIG_IGN) != SIG_IGN)
      sigaction(STOPS[i], &(struct sigaction){.sa_handler = on_stop, .sa_flags = SA_RESTART}, NULL);
}

int release_signals(void) {
  for (size_t i = 0; watched && i < sizeof STOPS / sizeof *STOPS; i++) signal(STOPS[i], SIG_DFL);
  watched = NULL;
  return caught;
}
