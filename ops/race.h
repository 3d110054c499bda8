/* Checks that the lanes of a map cannot see each other's writes. */
#pragma once

#include "ops/graph.h"

/* Fails, naming the race, unless lanes only add to the state that the map carries in this parameter, or each touches
 * only its own elements. Sets `carry->summed` in the first case. */
void check_races(Graph *g, const Node *map, Value *carry);
