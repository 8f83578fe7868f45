// Host memory that has just been freed, kept to be used again.
//
// The C library hands a large block back to the system as soon as it can, and each page of the next one then
// faults as it is first written. On grids of 100 x 100 and more that takes as long as the arithmetic does. So
// the latest few blocks are kept, in classes of sizes an eighth apart. This is an allocator as NumPy defines
// one (NEP 49), over NumPy's own. Without the GIL it keeps nothing.

#include <Python.h>
#include <string.h>

#define LEAST_SPARE ((size_t)1 << 16)
#define LARGEST_SPARE ((size_t)1 << 25)
#define MOST_SPARE_BYTES ((size_t)1 << 26)
#define MOST_SPARES 64

static struct {
    void *memory;
    size_t size;
} spares[MOST_SPARES];  // oldest first
static int spare_count;
static size_t spare_bytes;
static PyDataMemAllocator *usual;

static inline int may_be_spare(size_t size) { return LEAST_SPARE <= size && size <= LARGEST_SPARE; }

static inline size_t size_class(size_t size) {
    size_t step = LEAST_SPARE / 8;
    if (!may_be_spare(size)) return size;
    while (step * 16 <= size) step *= 2;
    return (size + step - 1) / step * step;
}

static void *remove_spare(int place) {
    void *memory = spares[place].memory;
    spare_bytes -= spares[place].size;
    memmove(&spares[place], &spares[place + 1], (--spare_count - place) * sizeof(spares[0]));
    return memory;
}

static void *take_spare(size_t size) {
    if (may_be_spare(size) && PyGILState_Check())
        for (int place = spare_count - 1; place >= 0; place--)
            if (spares[place].size == size) return remove_spare(place);
    return NULL;
}

static void *spare_malloc(void *context, size_t size) {
    void *memory = take_spare(size = size_class(size));
    return memory ? memory : usual->malloc(usual->ctx, size);
}

static void *spare_calloc(void *context, size_t count, size_t each) {
    size_t size = size_class(count * each);  // NumPy has checked the product
    void *memory = take_spare(size);
    return memory ? memset(memory, 0, size) : usual->calloc(usual->ctx, size, 1);
}

static void *spare_realloc(void *context, void *memory, size_t size) {
    return usual->realloc(usual->ctx, memory, size_class(size));
}

static void spare_free(void *context, void *memory, size_t size) {
    size = size_class(size);
    if (memory == NULL || !may_be_spare(size) || !PyGILState_Check()) {
        usual->free(usual->ctx, memory, size);
        return;
    }
    while (spare_count == MOST_SPARES || spare_bytes + size > MOST_SPARE_BYTES) {
        size_t oldest = spares[0].size;
        usual->free(usual->ctx, remove_spare(0), oldest);
    }
    spares[spare_count].memory = memory, spares[spare_count++].size = size;
    spare_bytes += size;
}

static PyDataMem_Handler spare_handler = {
    "gputensor", 1, {NULL, spare_malloc, spare_calloc, spare_realloc, spare_free}};

static PyObject *new_spare_handler(void) {
    usual = &((PyDataMem_Handler *)PyCapsule_GetPointer(PyDataMem_DefaultHandler, "mem_handler"))->allocator;
    return PyCapsule_New(&spare_handler, "mem_handler", NULL);
}
