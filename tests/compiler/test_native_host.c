/* Stands in for Godot where Godot cannot run: loads an extension, and calls its method once.
 *
 *     host LIBRARY AGENTS ARRAY...
 *
 * An array is a file of float32, or `-` for empty floats, or `=` for empty int64. Afterwards each
 * is printed on a line, after a line with the method's result.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { WHOLE = 2, INT64S = 31, FLOATS = 32 };
typedef struct { int64_t number; int type; char *data; } Value; /* an array's number is its size */
typedef void (*Call)(void *, void *, Value **, int64_t, void *, void *);
typedef struct { int level; void *data; void (*start)(void *, int), (*stop)(void *, int); } Entry;

static Call step;

static int type_of(Value *value) { return value->type; }
static void *itself(void *value) { return value; }
static void *unwrapper(void) { return itself; }
static void print_text(void *result, char **text) { puts(*text); }
static void *wrapper(void) { return print_text; }
static void *nothing(void) { return NULL; }
static void *destructor(void) { return nothing; }
static void size(Value *array, void *arguments, int64_t *result) { *result = array->number; }
static void resize(Value *array, int64_t **arguments, int64_t *result) {
    array->data = calloc(array->number = *arguments[0], 8);
}
static void *method(int type, char **name) { return strcmp(*name, "size") ? (void *)resize : size; }
static void new_text(char **text, const char *given) { *text = strcpy(malloc(999), given); }
static void append(char **text, char **more) { strcat(*text, *more); }
static void *first(Value *array) { return array->data; }
static void register_method(void *library, void *owner, Call *info) { step = info[2]; }

static void *find(const char *name) {
    const struct { const char *part; void *function; } known[] = {
        {"mem_alloc", malloc}, {"mem_free", free}, {"variant_get_type", type_of},
        {"internal_getter", unwrapper}, {"from_type_constructor", wrapper},
        {"destructor", destructor}, {"builtin_method", method}, {"_chars", new_text},
        {"plus_eq", append}, {"operator_index", first}, {"class_method", register_method},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (strstr(name, known[i].part)) return known[i].function;
    return nothing;
}

int main(int count, char **words) {
    Entry entry;
    HMODULE library = LoadLibraryA(words[1]);
    uint8_t (*initialize)(void *, void *, Entry *) =
        (void *)GetProcAddress(library, "policy_bridge_initialize");
    if (!library || !initialize || !initialize(find, NULL, &entry)) return 1;
    entry.start(entry.data, entry.level);

    Value values[32] = {{atoi(words[2]), WHOLE}, {-1, WHOLE}}, *arguments[32];
    for (int i = 2; i < count - 1; i++) {
        FILE *file = fopen(words[i + 1], "rb");
        values[i] = (Value){0, strcmp(words[i + 1], "=") ? FLOATS : INT64S, malloc(1 << 20)};
        if (file) values[i].number = fread(values[i].data, 4, 1 << 18, file);
    }
    for (int i = 0; i < count - 1; i++) arguments[i] = &values[i];
    step(NULL, NULL, arguments, count - 1, NULL, NULL);
    for (Value *array = values + 2; array < values + count - 1; array++, puts(""))
        for (int64_t i = 0; i < array->number; i++)
            printf("%.9g ", array->type == FLOATS ? ((float *)array->data)[i]
                                                  : (double)((int64_t *)array->data)[i]);
    entry.stop(entry.data, entry.level);
    return 0;
}
