/* The catalog of installed function libraries. An installation builds a complete new catalog, which
 * replaces the current one only if it has no conflicting names. */
#include "core/session/script/functions.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/runtime/module.h"
#include "core/runtime/stats/metric.h"
#include "core/session/script/busy.h"
#include "core/session/script/flags.h"
#include "core/session/script/library.h"
#include "core/store/keyspace/lockset.h"

struct catalog {
    struct library **libraries;  /* in order of loading */
    struct function **functions; /* sorted by name, ignoring case */
    size_t library_count, function_count;
};

/* Changing the catalog takes all shard locks and this mutex, so either is enough for reading it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct catalog catalog;

size_t functions_library_count(void)
{
    return LOAD_RELAXED(catalog.library_count);
}

size_t functions_count(void)
{
    return LOAD_RELAXED(catalog.function_count);
}

static int64_t read_libraries(void)
{
    return (int64_t)functions_library_count();
}

static int64_t read_functions(void)
{
    return (int64_t)functions_count();
}

METRIC(number_of_libraries, "memory", METRIC_GAUGE, "Number of function libraries.",
       .read = read_libraries)
METRIC(number_of_functions, "memory", METRIC_GAUGE, "Number of functions in all libraries.",
       .read = read_functions)

struct library *functions_library_at(size_t index)
{
    return index < catalog.library_count ? catalog.libraries[index] : NULL;
}

void functions_each_source(void (*visit)(struct bytes source, void *context), void *context)
{
    for (size_t i = 0; i < catalog.library_count; i++)
        visit(catalog.libraries[i]->source, context);
}

static struct library *find_library(struct library **libraries, size_t count, struct bytes name)
{
    for (size_t i = 0; i < count; i++)
        if (bytes_equal(libraries[i]->name, name))
            return libraries[i];
    return NULL;
}

struct library *functions_library_named(struct bytes name)
{
    return find_library(catalog.libraries, catalog.library_count, name);
}

static int compare_name(const void *key, const void *element)
{
    const struct bytes *name = key;
    const char *other = (*(struct function *const *)element)->name;
    int order = strncasecmp(name->data, other, name->length);
    size_t other_length = order ? 0 : strlen(other);
    return order ? order : (name->length > other_length) - (name->length < other_length);
}

static int compare_functions(const void *first, const void *second)
{
    struct bytes name = bytes_of((*(struct function *const *)first)->name);
    return compare_name(&name, second);
}

struct function *functions_find(struct bytes name)
{
    struct function **found = catalog.function_count
                                  ? bsearch(&name, catalog.functions, catalog.function_count,
                                            sizeof *catalog.functions, compare_name)
                                  : NULL;
    return found ? *found : NULL;
}

uint32_t functions_flags_of(struct bytes name)
{
    pthread_mutex_lock(&lock);
    const struct function *function = functions_find(name);
    uint32_t flags = function ? function->flags : SCRIPT_HAS_NO_SHEBANG;
    pthread_mutex_unlock(&lock);
    return flags;
}

static void publish(struct catalog next)
{
    pthread_mutex_lock(&lock);
    catalog.libraries = next.libraries;
    catalog.functions = next.functions;
    STORE_RELAXED(catalog.library_count, next.library_count);
    STORE_RELAXED(catalog.function_count, next.function_count);
    pthread_mutex_unlock(&lock);
}

void functions_delete(struct library *library)
{
    DEBUG_ASSERT(all_shards_are_held());
    size_t libraries = 0, functions = 0;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < catalog.library_count; i++)
        if (catalog.libraries[i] != library)
            catalog.libraries[libraries++] = catalog.libraries[i];
    for (size_t i = 0; i < catalog.function_count; i++)
        if (catalog.functions[i]->library != library)
            catalog.functions[functions++] = catalog.functions[i];
    STORE_RELAXED(catalog.library_count, libraries);
    STORE_RELAXED(catalog.function_count, functions);
    pthread_mutex_unlock(&lock);
    library_free(library);
}

static bool out_of_memory(struct buffer *error)
{
    buffer_printf(error, "OOM not enough memory for the library");
    return false;
}

static bool index_functions(struct catalog *next, struct buffer *error)
{
    size_t total = 0, count;
    for (size_t i = 0; i < next->library_count; i++, total += count)
        library_functions(next->libraries[i], &count);
    if (!(next->functions = memory_alloc(MEMORY_PINNED, (total + 1) * sizeof *next->functions)))
        return out_of_memory(error);
    for (size_t i = 0; i < next->library_count; i++)
        for (struct function *each = library_functions(next->libraries[i], &count); count--;)
            next->functions[next->function_count++] = each++;
    qsort(next->functions, total, sizeof *next->functions, compare_functions);
    for (size_t i = 1; i < total; i++) {
        if (compare_functions(&next->functions[i - 1], &next->functions[i]) == 0) {
            buffer_printf(error, "ERR Function %s already exists", next->functions[i]->name);
            return false;
        }
    }
    return true;
}

static bool load_one(struct catalog *loaded, struct invocation *invocation, struct bytes source,
                     enum functions_policy policy, struct buffer *error)
{
    struct bytes name;
    if (!library_read_name(source, &name, error))
        return false;
    if ((policy == FUNCTIONS_APPEND && functions_library_named(name)) ||
        find_library(loaded->libraries, loaded->library_count, name)) {
        buffer_printf(error, "ERR Library %.*s already exists", BYTES_SHOWN(name, KIB));
        return false;
    }
    struct library *library = library_load(source, invocation, error);
    if (library)
        loaded->libraries[loaded->library_count++] = library;
    return library;
}

/* Loads the sources into `loaded`, stopping at the first failure. To other clients, a long load
 * looks like a long-running function. */
static bool load_all(struct catalog *loaded, struct call *call, const struct bytes *sources,
                     size_t count, enum functions_policy policy, struct buffer *error)
{
    bool is_for_client = call && !(call->flags & CALL_REPLAYS), is_ok = true;
    struct invocation loader = {
        .call = call, .name = call ? call->command->name : NULL, .is_function = true};
    for (size_t i = 0; i < count && is_ok; i++)
        is_ok = load_one(loaded, is_for_client ? &loader : NULL, sources[i], policy, error);
    busy_note_end(&loader);
    return is_ok;
}

static bool stays(const struct library *library, const struct catalog *loaded,
                  enum functions_policy policy)
{
    return policy != FUNCTIONS_FLUSH &&
           !find_library(loaded->libraries, loaded->library_count, library->name);
}

static bool merge(struct catalog *next, const struct catalog *loaded, enum functions_policy policy,
                  struct buffer *error)
{
    size_t most = catalog.library_count + loaded->library_count + 1;
    if (!(next->libraries = memory_alloc(MEMORY_PINNED, most * sizeof *next->libraries)))
        return out_of_memory(error);
    for (size_t i = 0; i < catalog.library_count; i++)
        if (stays(catalog.libraries[i], loaded, policy))
            next->libraries[next->library_count++] = catalog.libraries[i];
    for (size_t i = 0; i < loaded->library_count; i++)
        next->libraries[next->library_count++] = loaded->libraries[i];
    return index_functions(next, error);
}

static void free_arrays(const struct catalog *arrays)
{
    memory_free(MEMORY_PINNED, arrays->libraries);
    memory_free(MEMORY_PINNED, arrays->functions);
}

static void replace_catalog(struct catalog next, const struct catalog *loaded,
                            enum functions_policy policy)
{
    struct catalog old = catalog;
    publish(next);
    for (size_t i = 0; i < old.library_count; i++)
        if (!stays(old.libraries[i], loaded, policy))
            library_free(old.libraries[i]);
    free_arrays(&old);
}

void functions_flush(void)
{
    replace_catalog((struct catalog){0}, NULL, FUNCTIONS_FLUSH);
}
MODULE(functions, .stop = functions_flush)

void functions_note_change(struct call *call)
{
    call->has_changed = true;
    change_count(1);
    call_log(call, call->argc, call->argv);
}

bool functions_install(struct call *call, const struct bytes *sources, size_t count,
                       enum functions_policy policy, struct buffer *error)
{
    if (count == 0) {
        if (policy == FUNCTIONS_FLUSH)
            functions_flush();
        return true;
    }
    struct catalog loaded = {.libraries =
                                 memory_alloc(MEMORY_PINNED, count * sizeof *loaded.libraries)};
    struct catalog next = {0};
    bool is_ok = (loaded.libraries || out_of_memory(error)) &&
                 load_all(&loaded, call, sources, count, policy, error) &&
                 merge(&next, &loaded, policy, error);
    if (is_ok) {
        replace_catalog(next, &loaded, policy);
    } else {
        for (size_t i = 0; i < loaded.library_count; i++)
            library_free(loaded.libraries[i]);
        free_arrays(&next);
    }
    free_arrays(&loaded);
    return is_ok;
}
