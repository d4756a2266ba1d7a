/* Added to the linker's own script, so that a first throw touches few new pages. */

/* The code that every throw needs is next to the symbols, which the loader has read. */
SECTIONS {
    .text.throw : {
        *(.text.*_Unwind_* .text.*live*abi* .text.*live*arch* .text.*live*walk* .text.*live*cache*)
        *(.text.*live*Unwinder* .text.*live*find_object* .text.*live*Found*)
        *(.text.*A$C$B*) /* the pair of tables */
    }
} INSERT BEFORE .text;

/* The cache's first slots share a page with the other variables. */
SECTIONS {
    .bss.cache : { *(.bss.*UNWINDER*) }
} INSERT AFTER .bss;
