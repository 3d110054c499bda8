/* The scheduler is this list. Each pass sees the whole program as the one before has left it. */
#include "executor/schedule/pass.h"

#include <string.h>

enum {
  OPTIONAL = 1, /* the program gives the same results without it, only slower */
  OUTLINE = 2   /* an outline needs it too */
};

typedef struct {
  const char *name;
  void (*run)(Scheduler *s);
  unsigned flags;
  const char *summary;
} Pass;

static const Pass PASSES[] = {
    /* Loops and lanes */
    {"carries", alternate_carries, OPTIONAL, "gives a copied carry two halves that take turns"},
    {"waves", run_in_waves, OPTIONAL, "CPU: makes lanes of the trips that each change a row of their own"},
    {"scans", scan_in_blocks, OPTIONAL, "cuts a long running total into blocks that run side by side"},
    {"lockstep", run_in_lockstep, OPTIONAL, "GPU: runs each statement of a map for all its lanes at once"},
    {"estimate", estimate_work, OUTLINE, "records the work of each statement"},
    {"drive", choose_driven, OUTLINE, "picks the loops and branches that the host drives"},
    {"lanes", group_lanes, OPTIONAL, "CPU: runs lanes that hold loops in SIMD"},
    {"diagonals", sweep_diagonals, OPTIONAL, "CPU: runs several rows of a sweep in place together"},
    {"ranges", check_ranges_once, OPTIONAL, "checks a counted loop's subscripts once; CPU: makes nests of its trips"},
    {"masks", cut_at_masks, OPTIONAL, "CPU: cuts a loop where a test of its index changes"},
    {"digits", split_digits, OPTIONAL, "CPU: makes two loops of one whose index is divided"},
    {"recompute", recompute_pairs, OPTIONAL, "GPU: makes pairs again for each reduction, and does not store them"},
    {"rows", fuse_rows, OPTIONAL, "makes several passes over a few rows at a time"},
    {"scatter", scatter_as_lanes, OPTIONAL, "CPU: makes lanes of the additions of a large scatter"},
    {"atomics", add_atomically, OPTIONAL | OUTLINE, "GPU: lets lanes add to one buffer atomically"},
    {"sums", sum_in_chunks, OPTIONAL | OUTLINE, "gives chunks of lanes sums of their own"},
    {"share", share_lanes, OPTIONAL | OUTLINE, "makes lanes the tasks of a kernel"},

    /* Nests. Splitting a reduction makes a loop of its index, which can give its terms the shape of a tile. So the
     * first two run again. */
    {"pairs", tile_pairs, OPTIONAL, "GPU: folds the tiles of a pairwise nest as it makes them"},
    {"split", split_reductions, OPTIONAL, "splits long reductions into parts"},
    {"pairs", tile_pairs, OPTIONAL, "the same, for those parts"},
    {"split", split_reductions, OPTIONAL, "the same, for what that has left"},
    {"edges", split_edges, OPTIONAL, "CPU: gives the inside of a stencil a nest with no tests"},
    {"tile", tile_for_cpu, OPTIONAL, "CPU: holds a block of results in registers"},
    {"tile", tile_for_gpu, OPTIONAL, "GPU: the same, with operands staged in shared memory"},
    {"columns", stream_columns, OPTIONAL, "CPU: folds whole rows into running totals"},
    {"collapse", collapse_nests, OPTIONAL, "CPU: joins loops that run through memory as one"},
    {"turn", turn_in_registers, OPTIONAL, "CPU: transposes in squares of vectors"},
    {"turn", turn_for_gpu, OPTIONAL, "GPU: the same, through shared memory"},
    {"vectorise", vectorise, OPTIONAL, "CPU: runs the cheapest index of any other nest in SIMD"},
    {"tasks", cut_into_tasks, OPTIONAL, "CPU: cuts a large nest into tasks"},
    {"spread", spread_over_threads, OPTIONAL, "GPU: gives each result of a large nest a thread or a team"},
    {"block-sums", sum_in_blocks, OPTIONAL, "GPU: gathers additions to a few places in each team first"},
    {"spill", spill_large_arrays, OPTIONAL, "GPU: moves a thread's large arrays to a team's scratch"},

    /* Kernels */
    {"kernels", form_kernels, OUTLINE, "cuts the program into kernels and launches"},
    {"homes", find_homes, OUTLINE, "finds the buffers that only one kernel touches"},
    {"teams", size_teams, 0, "GPU: chooses the size of each kernel's teams"},
    {"deal-lanes", deal_lanes, OPTIONAL, "GPU: deals small inner lanes out among a team"},
    {"spill", spill_large_arrays, OPTIONAL, "the same, for those lanes"},
    {"warp-scans", scan_by_warps, OPTIONAL, "GPU: gives each thread of a team one trip of a scan"},
    {"team-sums", share_reductions, OPTIONAL, "GPU: gives each thread of a team a part of a long reduction"},
    {"deal", deal_nests, 0, "GPU: deals the iterations of each nest out among a team"},
    {"keep", keep_invariants, OPTIONAL, "GPU: loads what a loop does not change once, before it"},
    {"homes", find_homes, 0, "the same, for the buffers that teams have added"},
    {"copies", insert_copies, OUTLINE, "copies buffers to the devices that lack them"},
    {"memory", plan_memory, 0, "gives each temporary its bytes"},

    /* Inside kernels */
    {"barriers", place_barriers, 0, "GPU: makes a team wait wherever its threads could race"},
    {"polls", place_polls, 0, "makes loops stop after a fault, or when they are cancelled"},
    {"flatten", flatten_branches, 0, "GPU: takes barriers out of branches, for a driver that needs it"},
    {"totals", plan_totals, 0, "chooses the vectors, totals and blocks of each reduction's loop"},
};

static bool is_listed(const char *names, const char *name) {
  size_t length = strlen(name);
  for (const char *word = names; *word; word += strspn(word, ", ")) {
    size_t word_length = strcspn(word, ", ");
    if (word_length == length && !strncmp(word, name, length)) return true;
    word += word_length;
  }
  return false;
}

static void run_pass(Scheduler *s, const Pass *pass) {
  Text *log = s->options.log;
  bool skipped = pass->flags & OPTIONAL && is_listed(s->target->skipped, pass->name);
  if (log) text_line(log, "%s%s: %s", pass->name, pass->flags & OPTIONAL ? "" : " (required)", pass->summary);
  if (log && skipped) text_line(log, "  skipped");
  if (skipped) return;

  s->notes = 0;
  s->at = (Position){s->p->body, .on_host = true};
  pass->run(s);

  if (log && !s->notes && pass->flags & OPTIONAL) text_line(log, "  not applied: no statement has its shape");
  if (s->options.verify) program_verify(s->p, pass->name);
}

void schedule(Program *p, ScheduleOptions options) {
  Scheduler s = {p, &p->exprs, p->arena, p->target, &p->target->thresholds, .options = options};
  for (int i = 0; i < LENGTH(PASSES); i++)
    if (!options.outline || PASSES[i].flags & OUTLINE) run_pass(&s, &PASSES[i]);
}

static const Pass *first_named(const char *name) {
  for (int i = 0; i < LENGTH(PASSES); i++)
    if (!strcmp(PASSES[i].name, name)) return &PASSES[i];
  return NULL;
}

Strings optional_passes(Arena *arena) {
  Strings names = {0};
  for (const Pass *pass = PASSES; pass < PASSES + LENGTH(PASSES); pass++)
    if (pass->flags & OPTIONAL && first_named(pass->name) == pass) PUSH(arena, names, pass->name);
  return names;
}

static _Noreturn void refuse_to_skip(Arena *arena, const char *name) {
  Guess guess = {.typed = name};
  Text list = {.arena = arena};
  Strings names = optional_passes(arena);
  FOR_EACH(const char, optional, names) {
    guess_offer(&guess, optional);
    text_add(&list, "%s%s", list.length ? ", " : "", optional);
  }

  if (first_named(name))
    fail(arena->trap, BERTH_ERROR_USAGE, NOWHERE, "the pass `%s` is required; the optional ones are %s", name,
         list.chars);
  fail(arena->trap, BERTH_ERROR_USAGE, NOWHERE, "there is no pass `%s`; the optional ones are %s%s", name, list.chars,
       guess_hint(arena, &guess));
}

void check_skipped(Arena *arena, const char *names) {
  char *rest = NULL;
  for (char *name = strtok_r(arena_string(arena, names), ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
    const Pass *pass = first_named(name);
    if (!pass || !(pass->flags & OPTIONAL)) refuse_to_skip(arena, name);
  }
}
