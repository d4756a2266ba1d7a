# Into user mode and back. While a thread runs, the processor's trap stack is the thread's own
# `Registers`, so a trap saves them just where `enter_user_mode` took them from.

.pushsection .bss
.balign 8
kernel_stack:
    .quad 0
.popsection

.pushsection .text
.global enter_user_mode
enter_user_mode:                    # %rdi: the Registers, %rsi: the SSE state
    .irp register, rbx, rbp, r12, r13, r14, r15, rsi
        push %\register
    .endr
    mov %rsp, kernel_stack(%rip)
    fxrstor64 (%rsi)
    mov %rdi, %rsp
    .irp register, rax, rdi, rsi, rdx, rcx, rbx, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        pop %\register
    .endr
    add $16, %rsp                   # the vector and the error code
    iretq

.global trap_entries
.balign 16
trap_entries:                       # 16 bytes for each vector
.set vector, 0
.rept {VECTORS}
    .balign 16
    .if ((0x60227d00 >> vector) & 1) == 0
        push $0                     # the processor pushed no error code
    .endif
    push $vector
    jmp leave_user_mode
    .set vector, vector + 1
.endr

leave_user_mode:                    # returns from enter_user_mode
    .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rbx, rcx, rdx, rsi, rdi, rax
        push %\register
    .endr
    mov kernel_stack(%rip), %rsp
    .irp register, rsi, r15, r14, r13, r12, rbp, rbx
        pop %\register
    .endr
    fxsave64 (%rsi)
    cld
    ret
.popsection
