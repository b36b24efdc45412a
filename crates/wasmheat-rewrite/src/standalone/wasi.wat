;; Writes the dump of a WASI command as it ends, in lines of text.
;;
;; WASI reads only the guest's own memory. So the first bytes of that are borrowed, and put back:
;;
;;      0  what a call of WASI answers      16  the piece that is being written
;;     32  the name of a directory        1056  the path        2080  the line

(import "" "" (memory 0))
(import "" "" (func $dump (param i32) (result i64)))
(import "" "" (func $start))
(import "" "" (func $proc_exit (param i32)))
(import "" "" (func $fd_write (param i32 i32 i32 i32) (result i32)))
{file_imports}

(func (export "start")
  (call $start)
  (call $borrow (i32.const 0)))

(func (export "proc_exit") (param $status i32)
  (call $borrow (i32.const 0))
  (call $proc_exit (local.get $status)))

;; The bytes are kept in the locals of these calls, as there may be no other memory.
(func $borrow (param $at i32)
  (local $a i64) (local $b i64) (local $c i64) (local $d i64)
  (if (i32.ge_u (local.get $at) (i32.const 4096))
    (then
      (call $write_dump (call $open))
      (return)))
  (local.set $a (i64.load offset=0 (local.get $at)))
  (local.set $b (i64.load offset=8 (local.get $at)))
  (local.set $c (i64.load offset=16 (local.get $at)))
  (local.set $d (i64.load offset=24 (local.get $at)))
  (call $borrow (i32.add (local.get $at) (i32.const 32)))
  (i64.store offset=0 (local.get $at) (local.get $a))
  (i64.store offset=8 (local.get $at) (local.get $b))
  (i64.store offset=16 (local.get $at) (local.get $c))
  (i64.store offset=24 (local.get $at) (local.get $d)))

(func $write_dump (param $fd i32)
  (local $position i32) (local $word i64) (local $end i32)
  (local.set $word (call $dump (i32.const 0)))
  (loop $lines
    (local.set $end (i32.const 2080))
    {store_prefix}
    (loop $words
      (local.set $end (call $append_word (local.get $end) (local.get $word)))
      (local.set $position (i32.add (local.get $position) (i32.const 1)))
      (local.set $word (call $dump (local.get $position)))
      (br_if $words (i32.and
        (i64.ne (local.get $word) (i64.const 0))
        (i32.lt_u (local.get $end) (i32.const 4064)))))
    (i32.store8 (local.get $end) (i32.const 10))
    (br_if $lines (i32.and
      (call $write (local.get $fd) (i32.const 2080) (i32.add (local.get $end) (i32.const 1)))
      (i64.ne (local.get $word) (i64.const 0))))))

;; A space, and the word in hexadecimal. Returns the new end.
(func $append_word (param $end i32) (param $word i64) (result i32)
  (local $shift i64) (local $digit i32)
  (i32.store8 (local.get $end) (i32.const 32))
  (local.set $shift (i64.and (i64.sub (i64.const 67) (i64.clz (local.get $word))) (i64.const -4)))
  (loop $digits
    (local.set $shift (i64.sub (local.get $shift) (i64.const 4)))
    (local.set $end (i32.add (local.get $end) (i32.const 1)))
    (local.set $digit (i32.and (i32.wrap_i64 (i64.shr_u (local.get $word) (local.get $shift))) (i32.const 15)))
    (i32.store8 (local.get $end) (i32.add (local.get $digit)
      (select (i32.const 48) (i32.const 87) (i32.lt_u (local.get $digit) (i32.const 10)))))
    (br_if $digits (i64.ne (local.get $shift) (i64.const 0))))
  (i32.add (local.get $end) (i32.const 1)))

;; Whether all of the bytes were written.
(func $write (param $fd i32) (param $start i32) (param $end i32) (result i32)
  (local $error i32)
  (loop $rest
    (i32.store (i32.const 16) (local.get $start))
    (i32.store (i32.const 20) (i32.sub (local.get $end) (local.get $start)))
    (local.set $error (call $fd_write (local.get $fd) (i32.const 16) (i32.const 1) (i32.const 0)))
    ;; A pipe that is full answers `again`.
    (br_if $rest (i32.eq (local.get $error) (i32.const 6)))
    (if (i32.or (local.get $error) (i32.eqz (i32.load (i32.const 0))))
      (then (return (i32.const 0))))
    (local.set $start (i32.add (local.get $start) (i32.load (i32.const 0))))
    (br_if $rest (i32.lt_u (local.get $start) (local.get $end))))
  (i32.const 1))
