/* A stand-in for the CUDA driver's library. It only hands out the entry points that driver.py has registered. */
#include <stdint.h>
#include <string.h>

enum { CAPACITY = 128, SYMBOL_NOT_FOUND = 1, INVALID_VALUE = 1 };

static struct {
    char name[64];
    void *function;
} entries[CAPACITY];
static int count;
int standin_version = 1 << 30; /* a driver refuses to look up a function as a later release declares it */

void standin_register(const char *name, void *function) {
    strncpy(entries[count].name, name, sizeof entries[count].name - 1);
    entries[count++].function = function;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    (void)flags;
    *function = NULL;
    if (version > standin_version) return INVALID_VALUE;
    for (int i = 0; i < count; i++)
        if (strcmp(entries[i].name, name) == 0) *function = entries[i].function;
    if (status) *status = *function ? 0 : SYMBOL_NOT_FOUND;
    return 0;
}
