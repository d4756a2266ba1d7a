/* One flat image, as the multiboot header in boot.s describes it. It lies just above user memory. */
ENTRY(boot)

PHDRS { image PT_LOAD; }

SECTIONS {
    . = 64M;
    image_start = .;
    .text : { KEEP(*(.multiboot)) *(.text .text.*) } :image
    .data : { *(.rodata .rodata.* .data .data.* .got .got.*) }
    file_end = .;
    .bss : { *(.bss .bss.*) }
    image_end = .;
    /DISCARD/ : { *(.eh_frame .gcc_except_table* .note.*) }
}
