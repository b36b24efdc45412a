;; The file for `wasi.wat`, under the preopened directory that has most of its path. If it cannot be
;; made, the dump goes to stderr.

(func $open (result i32)
  (local $end i32) (local $fd i32) (local $matched i32) (local $best_fd i32) (local $best i32)
  (local.set $end (i32.const 1056))
  {store_path}
  (local.set $fd (i32.const 3))
  (local.set $best (i32.const -1))
  (block $listed
    (loop $directories
      (br_if $listed (call $fd_prestat_get (local.get $fd) (i32.const 0)))
      (local.set $matched (call $match (local.get $fd) (i32.load (i32.const 4))))
      (if (i32.gt_s (local.get $matched) (local.get $best))
        (then (local.set $best (local.get $matched)) (local.set $best_fd (local.get $fd))))
      (local.set $fd (i32.add (local.get $fd) (i32.const 1)))
      (br_if $directories (i32.lt_u (local.get $fd) (i32.const 1024)))))
  (if (local.get $best_fd)
    (then
      (local.set $best (i32.add (local.get $best) (i32.const 1056)))
      ;; It follows links, creates and truncates the file, and has the right to write.
      (if (i32.eqz (call $path_open (local.get $best_fd) (i32.const 1)
            (local.get $best) (i32.sub (local.get $end) (local.get $best))
            (i32.const 9) (i64.const 64) (i64.const 0) (i32.const 0) (i32.const 0)))
        (then (return (i32.load (i32.const 0)))))))
  (local.set $end (i32.const 2080))
  {store_complaint}
  (drop (call $write (i32.const 2) (i32.const 2080) (local.get $end)))
  (i32.const 2))

;; How many bytes of the path lead to a directory and into it, or -1.
(func $match (param $fd i32) (param $length i32) (result i32)
  (local $name i32) (local $end i32) (local $matched i32)
  (if (i32.ge_u (local.get $length) (i32.const 1023))
    (then (return (i32.const -1))))
  (if (call $fd_prestat_dir_name (local.get $fd) (i32.const 32) (local.get $length))
    (then (return (i32.const -1))))
  ;; Some hosts count the NUL after a name.
  (local.set $end (i32.add (i32.const 32) (local.get $length)))
  (loop $trim
    (local.set $end (i32.sub (local.get $end) (i32.const 1)))
    (br_if $trim (i32.and (i32.ge_u (local.get $end) (i32.const 32)) (i32.or
      (i32.eqz (i32.load8_u (local.get $end)))
      (i32.eq (i32.load8_u (local.get $end)) (i32.const 47))))))
  (i32.store8 offset=1 (local.get $end) (i32.const 47))
  (local.set $end (i32.add (local.get $end) (i32.const 2)))

  ;; The name now ends in a slash. Like the path, it loses a leading `/` or `./`.
  (local.set $name (i32.const 32))
  (if (i32.eq (i32.load8_u (i32.const 32)) (i32.const 47))
    (then (local.set $name (i32.const 33))))
  (if (i32.eq (i32.load16_u (i32.const 32)) (i32.const 0x2f2e))
    (then (local.set $name (i32.const 34))))
  (loop $bytes
    (if (i32.ge_u (i32.add (local.get $name) (local.get $matched)) (local.get $end))
      (then (return (local.get $matched))))
    (if (i32.eq
          (i32.load8_u (i32.add (local.get $name) (local.get $matched)))
          (i32.load8_u offset=1056 (local.get $matched)))
      (then
        (local.set $matched (i32.add (local.get $matched) (i32.const 1)))
        (br $bytes))))
  (i32.const -1))
