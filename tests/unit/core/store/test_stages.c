/* Tests of the order of the journal's records when several cores write, each on its own thread. */
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>

#include "core/base/number.h"
#include "core/base/resp_parser.h"
#include "core/runtime/core.h"
#include "core/store/journal/journal.h"
#include "core/store/journal/stages.h"
#include "core/store/keyspace/lockset.h"
#include "tests/unit/core/rig.h"

enum { CORES = 3, CONTESTED_SHARDS = 4, RACING_WRITES = 100000, PATIENCE_S = 60 };

static struct journal_reader reader;
static sem_t wakes;
static struct buffer unread;
static char padding[STAGE_BYTES];
static _Thread_local uint64_t clock_ns;

static uint64_t read_clock_ns(void)
{
    return clock_ns;
}

static void post_wake(struct journal_reader *woken)
{
    (void)woken;
    sem_post(&wakes);
}

static int start(void **state)
{
    (void)state;
    host.monotonic_ns = read_clock_ns;
    core_count = CORES;
    this_core.index = 0;
    database_count = 1;
    sem_init(&wakes, 0, 0);
    reader = (struct journal_reader){.wake = post_wake};
    journal_follow_changes(replica_journal, true);
    return !(shards_open() &&
             journal_open(replica_journal, &reader, journal_mark(replica_journal)));
}

static int stop(void **state)
{
    (void)state;
    journal_close(&reader);
    journal_follow_changes(replica_journal, false);
    journal_restart(replica_journal, journal_end(replica_journal));
    shards_close();
    buffer_free(&unread);
    return 0;
}

struct write {
    unsigned core, shard;
    uint64_t clock_ns;
    int64_t number;
    size_t padding_length;
};

static void become(const struct write *write)
{
    this_core.index = write->core;
    clock_ns = write->clock_ns;
    stage_attach();
}

/* With `counters`, the number is how many writes the shard has had. */
static void log_write(struct write write, int64_t *counters)
{
    struct lockset locks = {0};
    lockset_add(&locks, &shards[write.shard]);
    while (!lockset_try(&locks))
        sched_yield();
    char shard[INTEGER_TEXT_MAX], number[INTEGER_TEXT_MAX];
    change_log(
        &locks.record, 0, 3,
        (struct bytes[]){format_integer(shard, write.shard),
                         format_integer(number, counters ? ++counters[write.shard] : write.number),
                         {padding, write.padding_length}});
    lockset_release(&locks);
    lockset_free(&locks);
}

static void *write_once(void *write)
{
    become(write);
    log_write(*(struct write *)write, NULL);
    return NULL;
}

static void write_on_a_core(struct write write)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, write_once, &write), 0);
    pthread_join(thread, NULL);
}

/* Consumes the complete writes that the reader can see now, and leaves a partial one for later. */
static size_t read_writes(struct write *writes, size_t room)
{
    for (struct bytes data; (data = journal_peek(&reader)).length;
         journal_advance(&reader, data.length))
        buffer_append(&unread, data);
    size_t count = 0, used = 0;
    struct bytes argv[3];
    struct request request = {.argv = argv, .argv_room = 3, .bulk_max = INT32_MAX};
    while (count < room && used < unread.length &&
           parse_request((struct bytes){unread.data + used, unread.length - used},
                         &(struct parse_progress){0}, &request) == PARSE_DONE) {
        used += request.length;
        int64_t shard;
        if (parse_integer(argv[0], &shard) && parse_integer(argv[1], &writes[count].number))
            writes[count++].shard = (unsigned)shard;
    }
    if (used)
        memmove(unread.data, unread.data + used, unread.length -= used);
    return count;
}

static void assert_numbered_in_order(size_t count)
{
    struct write writes[16];
    assert_int_equal(read_writes(writes, ARRAY_COUNT(writes)), count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(writes[i].number, i + 1);
}

static void test_a_shard_orders_its_writes_whatever_the_clocks_say(void **state)
{
    (void)state;
    write_on_a_core((struct write){.core = 2, .clock_ns = 9000, .number = 1});
    write_on_a_core((struct write){.core = 1, .clock_ns = 9000, .number = 2});
    write_on_a_core((struct write){.core = 0, .clock_ns = 1000, .number = 3});
    write_on_a_core((struct write){.core = 2, .clock_ns = 1000, .number = 4});
    assert_numbered_in_order(0);
    assert_false(journal_sleep(&reader));
    assert_numbered_in_order(4);
}

static void test_a_later_write_follows_on_any_shard(void **state)
{
    (void)state;
    for (unsigned i = 1; i <= 9; i++)
        write_on_a_core((struct write){(9 - i) % CORES, 9 - i, (uint64_t)1000 * i, i});
    uint64_t end = journal_end(replica_journal);
    assert_numbered_in_order(9);
    assert_int_equal(reader.offset, end);
}

static void test_a_record_too_long_to_stage_keeps_its_place(void **state)
{
    (void)state;
    write_on_a_core((struct write){.core = 1, .number = 1});
    write_on_a_core((struct write){.core = 2, .number = 2, .padding_length = sizeof padding});
    write_on_a_core((struct write){.core = 0, .number = 3});
    uint64_t own_end = journal_end_of_own_writes(replica_journal);
    assert_numbered_in_order(3);
    assert_int_equal(reader.offset, own_end);
}

static void test_a_sleeping_reader_gets_a_write_at_once(void **state)
{
    (void)state;
    assert_true(journal_sleep(&reader));
    write_on_a_core((struct write){.core = 1, .number = 1});
    assert_int_equal(sem_trywait(&wakes), 0);
    assert_numbered_in_order(1);
}

static void *race(void *first)
{
    static int64_t counters[CONTESTED_SHARDS];
    struct write write = *(struct write *)first;
    struct random random = {.state = write.core + 1};
    become(&write);
    for (size_t i = 0; i < RACING_WRITES; i++) {
        write.shard = (unsigned)random_below(&random, CONTESTED_SHARDS);
        write.padding_length = random_below(&random, random_below(&random, 500) ? 50 : STAGE_BYTES);
        log_write(write, counters);
    }
    return NULL;
}

static void test_racing_cores_reach_a_sleeping_reader_whole_and_in_order(void **state)
{
    (void)state;
    pthread_t threads[CORES];
    struct write firsts[CORES], writes[4096];
    for (unsigned core = 0; core < CORES; core++) {
        firsts[core] = (struct write){core};
        assert_int_equal(pthread_create(&threads[core], NULL, race, &firsts[core]), 0);
    }
    int64_t seen[CONTESTED_SHARDS] = {0};
    size_t misplaced = 0, left = (size_t)CORES * RACING_WRITES;
    for (struct timespec until = {time(NULL) + PATIENCE_S}; left;) {
        size_t count = read_writes(writes, ARRAY_COUNT(writes));
        for (size_t i = 0; i < count; i++)
            misplaced += writes[i].number != ++seen[writes[i].shard];
        left -= count;
        if (!count && journal_sleep(&reader) && sem_timedwait(&wakes, &until) != 0)
            break;
    }
    for (unsigned core = 0; core < CORES; core++)
        pthread_join(threads[core], NULL);
    assert_int_equal(misplaced, 0);
    assert_int_equal(left, 0);
}

#define STAGED_TEST(name) cmocka_unit_test_setup_teardown(name, start, stop)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STAGED_TEST(test_a_shard_orders_its_writes_whatever_the_clocks_say),
        STAGED_TEST(test_a_later_write_follows_on_any_shard),
        STAGED_TEST(test_a_record_too_long_to_stage_keeps_its_place),
        STAGED_TEST(test_a_sleeping_reader_gets_a_write_at_once),
        STAGED_TEST(test_racing_cores_reach_a_sleeping_reader_whole_and_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
