// Stacks to switch between, without a system call. They are made once and kept for the life of the process.
#pragma once

typedef struct tx_sim_fiber tx_sim_fiber;

// Stands for the stack of the caller, who is not a fiber.
tx_sim_fiber *tx_sim_host_fiber(void);

// A fiber that starts in `body` when it is switched to. `body` must not return.
tx_sim_fiber *tx_sim_take_fiber(void (*body)(void));

// The fiber may be taken again once another is running.
void tx_sim_give_fiber(tx_sim_fiber *fiber);

// Gives back every fiber, wherever it was stopped.
void tx_sim_give_all_fibers(void);

// Returns when something switches to `from`. With no `from`, it does not return.
void tx_sim_switch(tx_sim_fiber *from, tx_sim_fiber *to);
