# Writes, in assembly, each function of the real libssl that no C file defines,
# and the table of pointers that real.c fills. `build` supplies the input.
#
# A function on a connection first asks tunic_guard_connection(), unless
# outside.txt lists it. A function on a context asks tunic_guard_context() only
# if that file lists it. If the guard says no, the function returns 0.

$1 != "symbol" { is[$1, $2] = 1 }

$1 == "symbol" {
  name = $2
  names[++count] = name
  by_version[$3] = by_version[$3] " " name ";"
  if (("own", name) in is) next

  guard = ""
  if (name ~ /^SSL_CTX_/ && ("listed", name) in is) guard = "tunic_guard_context"
  if (("connection", name) in is && !(("listed", name) in is)) guard = "tunic_guard_connection"
  printf ".text\n.globl %s\n.type %s, @function\n%s:\n.cfi_startproc\nendbr64\n", name, name, name
  if (guard) {
    # No function of libssl's takes a floating-point argument.
    split("rdi rsi rdx rcx r8 r9 rax", saved)
    for (i = 1; i <= 7; i++) printf "push %%%s\n.cfi_adjust_cfa_offset 8\n", saved[i]
    printf "lea .L%s(%%rip), %%rdx\ncall %s\ntest %%al, %%al\n", name, guard
    for (i = 7; i >= 1; i--) printf "pop %%%s\n.cfi_adjust_cfa_offset -8\n", saved[i]
    print "jnz 1f\nxor %eax, %eax\nret\n1:"
  }
  printf "jmp *tunic_real_%s(%%rip)\n.cfi_endproc\n", name
}

END {
  print ".section .rodata"
  for (i = 1; i <= count; i++) printf ".L%s: .string \"%s\"\n", names[i], names[i]
  print ".data\n.balign 8\n.globl tunic_symbols\ntunic_symbols:"
  for (i = 1; i <= count; i++)
    printf ".quad .L%s\n.globl tunic_real_%s\ntunic_real_%s: .quad 0\n", names[i], names[i], names[i]
  print ".quad 0, 0\n.section .note.GNU-stack, \"\", @progbits"
  for (version in by_version)
    printf "%s { global:%s %s };\n", version, by_version[version], (hidden++ ? "" : "local: *;") >versions
}
