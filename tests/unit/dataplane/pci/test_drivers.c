/* Starting a PCI device, and sleeping on it, as the drivers of DPDK 22.11 need it done. */
#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cmocka.h>

#include "dataplane/port/lcore_port_state.h"
#include "tests/unit/dataplane/pci/mock_nic.h"

enum { CORES = 6, SLEEPS = 50 };

static struct buffer error;

static int set_up(void **state)
{
    (void)state;
    device = (struct device){.config = {.mtu = 1500, .core_count = CORES}, .kind = &pci_kind};
    mock_nic = (struct mock_nic){.kernel_driver = "vfio-pci", .mtu_max_in_truth = 9216};
    for (unsigned i = 0; i < MOCK_QUEUES; i++)
        mock_nic.descriptors[i] = eventfd(0, 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    for (unsigned i = 0; i < MOCK_QUEUES; i++)
        close(mock_nic.descriptors[i]);
    buffer_free(&error);
    return 0;
}

static bool open_nic(void)
{
    return pci_kind.open("fffe:3b:00.0", &error);
}

static enum rx_wakeup begin_sleep(struct lcore_port *lcore)
{
    struct pollfd watched[CORES_MAX];
    unsigned count;
    return lcore_port_begin_sleep(lcore, watched, &count);
}

static void the_mtu_reaches_a_device_that_ignores_its_configuration(void **state)
{
    (void)state;
    device.config.mtu = 9000;
    device.config.tagged = true;
    assert_true(open_nic());
    assert_int_equal(mock_nic.mtu, 9004);
    assert_true(pci_kind.reset(&error));
    assert_int_equal(mock_nic.mtu, 9004);
}

static void an_mtu_that_the_device_refuses_stops_the_start(void **state)
{
    (void)state;
    device.config.mtu = 9000;
    mock_nic.mtu_max_in_truth = 1500;
    assert_false(open_nic());
    assert_non_null(strstr(buffer_string(&error), "refuses an MTU of 9000"));
}

static void each_core_has_a_queue_that_holds_up_no_other(void **state)
{
    (void)state;
    assert_true(open_nic() && pci_kind.reset(&error));
    assert_int_equal(mock_nic.queue_count, CORES);
    for (unsigned i = 0; i < CORES; i++)
        assert_true(mock_nic.drops_when_full[i]);
}

static void a_device_that_wants_a_power_of_two_gets_fewer_queues(void **state)
{
    (void)state;
    mock_nic.wants_power_of_two = true;
    assert_true(open_nic() && pci_kind.reset(&error));
    assert_int_equal(mock_nic.queue_count, 4);
    assert_int_equal(device.queue_count, 4);
}

static void no_core_relies_on_an_interrupt_that_queues_share(void **state)
{
    (void)state;
    mock_nic.has_one_interrupt = true;
    assert_true(open_nic());
    for (unsigned core = 0; core < CORES; core++)
        assert_int_equal(begin_sleep(&(struct lcore_port){.core = core}), RX_WAKEUP_TIMER);
}

static bool old_interrupt_outlasts_a_nap(void)
{
    assert_true(open_nic());
    eventfd_write(mock_nic.descriptors[0], 1);
    assert_int_equal(begin_sleep(&(struct lcore_port){0}), RX_WAKEUP_POLL_AGAIN);
    return eventfd_read(mock_nic.descriptors[0], &(eventfd_t){0}) == 0;
}

static void an_old_interrupt_is_cleared_under_vfio(void **state)
{
    (void)state;
    assert_false(old_interrupt_outlasts_a_nap());
}

static void an_old_interrupt_is_left_for_mlx5_to_read(void **state)
{
    (void)state;
    mock_nic.kernel_driver = "mlx5_core";
    assert_true(old_interrupt_outlasts_a_nap());
}

static void *sleep_often(void *context)
{
    struct lcore_port lcore = {.core = *(unsigned *)context};
    for (unsigned i = 0; i < SLEEPS; i++) {
        begin_sleep(&lcore);
        lcore_port_end_sleep(&lcore);
    }
    return NULL;
}

static void cores_lose_no_change_to_a_mask_that_they_share(void **state)
{
    (void)state;
    assert_true(open_nic());
    pthread_t threads[CORES];
    unsigned cores[CORES];
    for (unsigned i = 0; i < CORES; i++) {
        cores[i] = i;
        assert_int_equal(pthread_create(&threads[i], NULL, sleep_often, &cores[i]), 0);
    }
    for (unsigned i = 0; i < CORES; i++)
        pthread_join(threads[i], NULL);
    assert_false(mock_nic.has_lost_a_change);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_mtu_reaches_a_device_that_ignores_its_configuration),
        TEST(an_mtu_that_the_device_refuses_stops_the_start),
        TEST(each_core_has_a_queue_that_holds_up_no_other),
        TEST(a_device_that_wants_a_power_of_two_gets_fewer_queues),
        TEST(no_core_relies_on_an_interrupt_that_queues_share),
        TEST(an_old_interrupt_is_cleared_under_vfio),
        TEST(an_old_interrupt_is_left_for_mlx5_to_read),
        TEST(cores_lose_no_change_to_a_mask_that_they_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
