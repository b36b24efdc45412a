;; Makes a command of Ruby's reactor. Its arguments are Ruby's own, then a script and the script's.
(module
  (import "wasi_snapshot_preview1" "args_sizes_get" (func $sizes (param i32 i32) (result i32)))
  (import "wasi_snapshot_preview1" "args_get" (func $arguments (param i32 i32) (result i32)))
  (import "ruby" "memory" (memory 0))
  (import "ruby" "_initialize" (func $initialize))
  (import "ruby" "cabi_realloc" (func $realloc (param i32 i32 i32 i32) (result i32)))
  (import "ruby" "ruby-init: func(args: list<string>) -> ()" (func $init (param i32 i32)))
  (import "ruby" "rb-eval-string-protect: func(str: string) -> tuple<handle<rb-abi-value>, s32>"
    (func $eval (param i32 i32) (result i32)))
  (data $script "load ARGV.shift; $stdout.flush\00")

  (func $allocate (param $bytes i32) (result i32)
    (call $realloc (i32.const 0) (i32.const 0) (i32.const 4) (local.get $bytes)))

  ;; Ruby frees each string that it is given, and the length includes the final zero.
  (func $put_string (param $slot i32) (param $text i32) (local $length i32)
    (loop $scan
      (local.set $length (i32.add (local.get $length) (i32.const 1)))
      (br_if $scan (i32.load8_u (i32.sub (i32.add (local.get $text) (local.get $length)) (i32.const 1)))))
    (i32.store (local.get $slot) (call $allocate (local.get $length)))
    (i32.store offset=4 (local.get $slot) (local.get $length))
    (memory.copy (i32.load (local.get $slot)) (local.get $text) (local.get $length)))

  (func (export "_start") (local $sizes i32) (local $pointers i32) (local $list i32) (local $at i32)
    (call $initialize)
    (local.set $sizes (call $allocate (i32.const 8)))
    (drop (call $sizes (local.get $sizes) (i32.add (local.get $sizes) (i32.const 4))))
    (local.set $pointers (call $allocate (i32.shl (i32.load (local.get $sizes)) (i32.const 2))))
    (drop (call $arguments (local.get $pointers) (call $allocate (i32.load offset=4 (local.get $sizes)))))
    (local.set $list (call $allocate (i32.shl (i32.load (local.get $sizes)) (i32.const 3))))
    (loop $next
      (call $put_string
        (i32.add (local.get $list) (i32.shl (local.get $at) (i32.const 3)))
        (i32.load (i32.add (local.get $pointers) (i32.shl (local.get $at) (i32.const 2)))))
      (local.set $at (i32.add (local.get $at) (i32.const 1)))
      (br_if $next (i32.lt_u (local.get $at) (i32.load (local.get $sizes)))))
    (call $init (local.get $list) (local.get $at))

    (memory.init $script (local.tee $at (call $allocate (i32.const 31))) (i32.const 0) (i32.const 31))
    (if (i32.load offset=4 (call $eval (local.get $at) (i32.const 31))) (then unreachable))))
