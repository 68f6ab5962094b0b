// Clients that together use all of tx.h, under client_options, and check every answer. They are for sweep.h.
#pragma once

void scenario_text(void);     // a program from a string, with host memory, a state and an empty cache
void scenario_mistakes(void); // faults of the program, its data and the caller
void scenario_files(void);    // a program with an import, and tensors in every format
void scenario_groups(void);   // groups that are states, written to a file and resumed from it
void scenario_backward(void); // a copy and a backward program
void scenario_saving(void);   // saving, and opening what was saved

// On the CPU only.
void scenario_workers(void); // enough work for several threads

// On the GPU only.
void scenario_replay(void);  // device memory, a stream, a bounded size, and kernels enough for a graph
void scenario_product(void); // tensor maps
void scenario_tuning(void);
