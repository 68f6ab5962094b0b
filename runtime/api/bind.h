// What define.c, bind.c and bind_file.c share.
#pragma once

#include "runtime/program/program.h"

// What the caller gives for a name. An output has a capacity in place of a type and shape.
typedef struct {
  const char *name;
  tx_origin origin;
  tx_dtype type;
  int rank;
  const int64_t *shape;
  const void *data;
  size_t capacity;
} tx_offer;

// Either is made if it is a member of a group that has none yet. A name that the program lacks is refused.
tx_binding *tx_input_named(tx_program *program, const char *name);
tx_binding *tx_member_binding(tx_program *program, const tx_binding *group, const char *name);

// Cannot fail.
void tx_accept_offer(tx_program *program, tx_binding *binding, const tx_offer *offer);

// The last user closes it. NULL is allowed.
void tx_let_go_of_file(tx_shared_file *file);

static inline void tx_require_argument(tx_program *program, const void *argument, const char *what) {
  if (!argument)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "%s is NULL", what);
}

static inline void tx_unsettle(tx_program *program) { program->settled = program->ready = false; }

static inline bool tx_is_definable(const tx_declaration *declaration) {
  return declaration->kind <= TX_DECLARED_TYPE;
}
