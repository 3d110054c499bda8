/* The two things that the command needs beyond the public API. */
#pragma once

#include "runtime/berth.h"

/* Makes messages name an option as a flag, such as --soft. */
void options_name_as_flags(berth_options *options);
/* As berth_feed_from, but it passes over the inputs of this list of NAME=VALUE, which ends in NULL. */
berth_error *feed_from_except(berth_session *session, const char *path, const char *const *assignments);
