/* The agent's port to Arm's MPS2 and MPS3 boards, as QEMU models them. */
#include "dse_agent.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define UART_DATA REGISTER(UART + 0x00)
#define UART_STATE REGISTER(UART + 0x04)
#define UART_CONTROL REGISTER(UART + 0x08)
#define UART_CLEAR REGISTER(UART + 0x0C)
#define UART_DIVIDER REGISTER(UART + 0x10)
#define LEDS REGISTER(FPGAIO + 0x00)
#define COUNTER REGISTER(FPGAIO + 0x18) /* QEMU has no DWT cycle counter */
#define NVIC_ENABLE REGISTER(0xE000E100 + UART_RX_IRQ / 32 * 4)
#define NVIC_UNPEND REGISTER(0xE000E280 + UART_RX_IRQ / 32 * 4)
#define CPACR REGISTER(0xE000ED88)

#define COUNTER_MHZ 20u

void model_load(void);

const char *dse_port_name(void) { return "qemu-dense-int8"; }
uint32_t dse_port_cycles(void) { return COUNTER; }
uint32_t dse_port_cycles_hz(void) { return COUNTER_MHZ * 1000000u; }
void dse_port_marker(bool high) { LEDS = high; }

void dse_port_write(char byte)
{
    while (UART_STATE & 1u) {
    }
    UART_DATA = (uint8_t)byte;
}

uint32_t dse_port_micros(void)
{
    static uint32_t counted, micros;
    const uint32_t passed = (COUNTER - counted) / COUNTER_MHZ;
    counted += passed * COUNTER_MHZ;
    return micros += passed;
}

/* No power is measured here, so the agent is left to poll. */
void dse_port_sleep_until(uint32_t due) { (void)due; }

void reset(void)
{
    __asm volatile("cpsid i"); /* a masked interrupt still ends WFI, and needs no handler */
    CPACR |= 0xFu << 20; /* the FPU and Helium */
    __asm volatile("dsb; isb");
    UART_DIVIDER = 16;
    UART_CONTROL = 0xB; /* send, receive, and interrupt on receive */
    NVIC_ENABLE = 1u << UART_RX_IRQ % 32;
    model_load();
    for (;;) {
        UART_CLEAR = 2;
        NVIC_UNPEND = 1u << UART_RX_IRQ % 32;
        if (UART_STATE & 2u) {
            dse_receive((char)UART_DATA);
        } else {
            __asm volatile("wfi");
        }
    }
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*start)(void);
} vectors = {stack_top, reset};
