// The ways in which a plan's scratch tensors can be computed again.
#pragma once

#include "passes/memory/arena.h"

// The other fields cover `prior` too.
typedef struct tx_recipe {
  tx_kernel *kernel;
  const struct tx_recipe *prior; // NULL, or it goes first and makes the value that the kernel overwrites
  tx_arena_use use;
  double microseconds;
  int last_chance; // the launch that overwrites something which it reads or stores, such as a state
} tx_recipe;

// Each may be NULL.
typedef struct {
  const tx_recipe *kernel; // that stored the value
  const tx_recipe *maps;   // just the maps in that kernel that make the value from what else is stored
} tx_recipes;

typedef struct {
  tx_arena arena;
  int count;
  tx_recipe *originals;             // the plan's kernels
  struct tx_value_version **newest; // by tensor
} tx_recipe_book;

tx_recipe_book tx_find_recipes(tx_plan *plan);

// For the value that a tensor has just before one of the plan's launches, and for use there.
tx_recipes tx_recipes_before(const tx_recipe_book *book, int tensor, int launch);

// Appends its kernels to the plan's, with their schedules.
void tx_add_recipe(tx_plan *plan, const tx_recipe *recipe);
