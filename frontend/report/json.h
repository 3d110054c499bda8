/* What the writers of JSON share. */
#pragma once

#include "frontend/report/verdict.h"

#include <jansson.h>

/* JSON and DOT must be UTF-8, and names from a C program need not be. NULL stays NULL. */
const char *valid_utf8(Arena *arena, const char *text);
/* Takes over the value, which is NULL if memory ran out. */
char *json_text(Arena *arena, json_t *value);
json_t *verdict_json(Arena *arena, const Verdict *verdict);
json_t *strings_json(Arena *arena, Strings strings);
