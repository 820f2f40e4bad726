/* The loader places every section, and RAM starts as zeros, so there is no start-up copy. */
ENTRY(reset)
SECTIONS
{
    . = code_start;
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    . = ram_start;
    .data : { *(.data*) }
    .bss : { *(.bss*) *(COMMON) }
    stack_top = ALIGN(8) + 8K;
}
