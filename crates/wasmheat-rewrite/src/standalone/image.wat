;; The image of a probe memory, for `dump.wat`.

(func $length (result i32)
  (i32.shr_u (i32.sub (i32.load (i32.const {abi::TOP})) (i32.const {abi::IMAGE})) (i32.const 3)))

(func $word (param $index i32) (result i64)
  (local $address i32) (local $record i32)
  (local.set $address (i32.add (i32.shl (local.get $index) (i32.const 3)) (i32.const {abi::IMAGE})))
  ;; Scratch records are large, so one that holds the address also holds the start of its page or of
  ;; the next. Counters without a tree lie in no record.
  (local.set $record (i32.load offset={abi::PAGE_TABLE}
    (i32.shl (i32.shr_u (local.get $address) (i32.const {abi::PAGE_BITS})) (i32.const 2))))
  (if (i32.or
        (call $is_scratch (local.get $address) (local.get $record))
        (call $is_scratch (local.get $address) (i32.load offset={NEXT_PAGE}
          (i32.shl (i32.shr_u (local.get $address) (i32.const {abi::PAGE_BITS})) (i32.const 2)))))
    (then (return (i64.const 0))))
  (i64.load (local.get $address)))

;; Whether an address lies in `$record` after its first word, and that is a scratch record.
(func $is_scratch (param $address i32) (param $record i32) (result i32)
  (i32.and
    (i32.eq (i32.load8_u offset={record::KIND} (local.get $record)) (i32.const {kind::SCRATCH}))
    (i32.lt_u
      (i32.sub (i32.sub (local.get $address) (local.get $record)) (i32.const 8))
      (i32.sub (i32.load offset={record::BYTES} (local.get $record)) (i32.const 8)))))
