;; The image of a module that counts in globals, for `dump.wat`. The zeros after the manifest have none.

(import "" "" (func $global (param i32) (result i64)))

(func $length (result i32) (i32.const {length}))

(func $word (param $index i32) (result i64)
  (if (i32.lt_u (local.get $index) (i32.const {written}))
    (then (return (call $global (local.get $index)))))
  (if (i32.lt_u (local.get $index) (i32.const {first_counter}))
    (then (return (i64.const 0))))
  (call $global (i32.sub (local.get $index) (i32.const {gap}))))
