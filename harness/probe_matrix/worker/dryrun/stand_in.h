/* What the parts of the stand-in share. No header of NVIDIA's is needed: their handles are
 * pointers, and their enums and statuses are ints. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2 };

/* What has happened since the worker last cleared these. It reads them by name. */
extern int stand_in_launched;         /* A kernel would have written to device memory. */
extern int stand_in_read_blindly;     /* The host has read what such a kernel did not write. */
extern const char *stand_in_stuck_at; /* The first function that it had no answer for. */

void note_read(void);
int cannot_answer(const char *function);
