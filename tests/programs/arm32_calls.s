@ Makes a few calls of 32-bit Arm's, which no 64-bit process can make there.

    .macro call number, a=0, b=0, c=0, d=0, e=0, f=0
    .ifnc \a,file
    ldr r0, =\a
    .else
    mov r0, r8
    .endif
    ldr r1, =\b
    ldr r2, =\c
    ldr r3, =\d
    ldr r4, =\e
    ldr r5, =\f
    ldr r7, =\number
    svc 0
    .endm

    .global _start
_start:
    .rept 3
    call 263, -3, buffer                @ clock_gettime, of the user-only thread clock
    .endr
    .rept 4
    call 77, 1, buffer                  @ getrusage, of the thread
    .endr
    .rept 5
    call 5, stat                        @ open
    mov r8, r0
    call 3, file, buffer, 1             @ read
    call 180, file, buffer, 1, 0, 1, 0  @ pread64, going on from there
    call 180, file, buffer, 1, 0, 2, 1  @ the same, but for the high half of the offset
    call 6, file                        @ close
    .endr
    .rept 6
    call 165                            @ getresuid; to a 64-bit caller, getrusage
    .endr
    .rept 7
    call 5, missing
    .endr
    call 1                              @ exit

    .data
stat: .asciz "/proc/self/stat"
missing: .asciz "/proc/4194305/status"
buffer: .space 4096
