;; Gives a dump, a word at a time. It needs `$word` and `$length`, which read the image.
;;
;; A run of the image is a word with the number of zeros in its upper half and of other words in its
;; lower half, and then those other words. So no word of a dump is 0.

;; The next word of the image, and how many of those are left in the current run.
(global $at (mut i32) (i32.const 0))
(global $left (mut i32) (i32.const 0))
(global $checksum (mut i64) (i64.const 0))
;; 2 within the image, 1 before the checksum, and 0 at the end.
(global $stage (mut i32) (i32.const 0))

(func $dump (export "dump") (param $position i32) (result i64)
  (local $word i64)
  (if (i32.eqz (local.get $position))
    (then
      (global.set $at (i32.const 0))
      (global.set $left (i32.const 0))
      (global.set $checksum (i64.const {abi::MAGIC}))
      (global.set $stage (i32.const 2))
      (return (i64.const {abi::MAGIC}))))
  (if (i32.eqz (global.get $stage))
    (then (return (i64.const 0))))
  (if (i32.eq (global.get $stage) (i32.const 1))
    (then
      (global.set $stage (i32.const 0))
      (return (i64.or (global.get $checksum) (i64.const 1)))))

  (if (global.get $left)
    (then
      (local.set $word (call $word (global.get $at)))
      (global.set $at (i32.add (global.get $at) (i32.const 1)))
      (global.set $left (i32.sub (global.get $left) (i32.const 1))))
    (else (local.set $word (call $start_run))))
  (global.set $checksum (i64.rotl
    (i64.mul (i64.xor (global.get $checksum) (local.get $word)) (i64.const {abi::CHECKSUM_MULTIPLIER}))
    (i64.const 29)))
  (local.get $word))

(func $start_run (result i64)
  (local $start i32)
  (local.set $start (global.get $at))
  (if (i32.ge_u (local.get $start) (call $length))
    (then
      (global.set $stage (i32.const 1))
      (return (i64.const {abi::END}))))
  (global.set $at (call $pass (local.get $start) (i32.const 1)))
  (global.set $left (i32.sub (call $pass (global.get $at) (i32.const 0)) (global.get $at)))
  (i64.or
    (i64.shl (i64.extend_i32_u (i32.sub (global.get $at) (local.get $start))) (i64.const 32))
    (i64.extend_i32_u (global.get $left))))

;; The end of the words from `$index` on that are all zero, or all not.
(func $pass (param $index i32) (param $is_zero i32) (result i32)
  (local $length i32)
  (local.set $length (call $length))
  (block $end
    (loop $words
      (br_if $end (i32.ge_u (local.get $index) (local.get $length)))
      (br_if $end (i32.ne (i64.eqz (call $word (local.get $index))) (local.get $is_zero)))
      (local.set $index (i32.add (local.get $index) (i32.const 1)))
      (br $words)))
  (local.get $index))
