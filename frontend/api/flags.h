/* The one thing that the command needs beyond the public API. */
#pragma once

#include "runtime/berth.h"

/* Makes messages name an option as a flag, such as --soft. */
void options_name_as_flags(berth_options *options);
