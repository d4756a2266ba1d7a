# From the boot loader, in 32-bit mode, to `kernel_main`, in 64-bit mode.
# Every address maps to itself, in pages of 2 MiB. Nothing changes these tables later.

.set MAGIC, 0x1badb002
.set HAS_ADDRESSES, 1 << 16
.set PRESENT_WRITABLE, 0x3
.set USER, 0x4
.set LARGE, 0x80

.pushsection .multiboot, "a"
multiboot_header:
    .long MAGIC, HAS_ADDRESSES, -(MAGIC + HAS_ADDRESSES)
    .long multiboot_header, image_start, file_end, image_end, boot
.popsection

.pushsection .data
.balign 4096
level_4:
    .quad level_3 + PRESENT_WRITABLE + USER
.balign 4096
level_3:
    .quad level_2 + PRESENT_WRITABLE + USER
.balign 4096
level_2:
.set address, 0
.rept 512
    .if address >= {USER_START} && address < {USER_END}
        .quad address + PRESENT_WRITABLE + LARGE + USER
    .else
        .quad address + PRESENT_WRITABLE + LARGE
    .endif
    .set address, address + (2 << 20)
.endr

.global segments
segments:
    .quad 0
    .quad 0x00209a0000000000        # 0x08: kernel code
    .quad 0x0020fa0000000000        # 0x10: user code
    .quad 0x0000f20000000000        # 0x18: user data
    .quad 0, 0                      # 0x20: the task state, which cpu.rs fills in
segments_pointer:
    .word segments_pointer - segments - 1
    .long segments
.popsection

.pushsection .bss
.balign 16
    .skip 128 * 1024
stack_top:
.popsection

.pushsection .text
.code32
.global boot
boot:                               # %ebx: the boot loader's information
    mov $level_4, %eax
    mov %eax, %cr3
    mov $0x620, %eax                # large addresses, and SSE
    mov %eax, %cr4
    mov $0xc0000080, %ecx           # the EFER register
    rdmsr
    or $0x100, %eax                 # long mode
    wrmsr
    mov $0x80000023, %eax           # paging, protection, and floating point
    mov %eax, %cr0
    lgdt segments_pointer
    ljmp $0x08, $1f
.code64
1:  xor %eax, %eax
    .irp segment, ds, es, fs, gs, ss
        mov %ax, %\segment
    .endr
    lea stack_top(%rip), %rsp
    mov %ebx, %edi
    call kernel_main
.popsection
