// A batch's code is that of its pattern. Each block first finds its member in a table, which is the kernel's
// last parameter: a launch copies it as it does any other, so capturing and rebinding need nothing more.
#pragma once

#include "codegen/emitter.h"

// Before the template's body: declares the member's own tensors and numbers.
void tx_enter_member(tx_emitter *emitter);
// After it: gives each member its blocks, and puts the table in the place of the first member's arguments.
void tx_tabulate_members(tx_emitter *emitter, tx_members members);
