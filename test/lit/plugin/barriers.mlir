// What fusec does not know stays where it is, with fusion around it and within its regions.
// RUN: %opt %s --pass-pipeline='builtin.module(fusec-fuse)' | FileCheck %s --implicit-check-not=fuse.kernel
// RUN: %opt %s --pass-pipeline='builtin.module(func.func(fusec-fuse,fusec-fuse,cse,fusec-lower))' | not grep 'fuse\.'
// RUN: %compare %s

func.func private @reverse(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%into = %x) -> tensor<?xf32> {
    %j = arith.subi %n, %i : index
    %value = tensor.extract %x[%j] : tensor<?xf32>
    %next = tensor.insert %value into %into[%i] : tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// CHECK-LABEL: @around_a_call
// CHECK:       fuse.kernel
// CHECK:       fuse.leave
// CHECK:       call @reverse
// CHECK:       fuse.enter
// CHECK:       fuse.kernel
// CALL: 7 plugin-only
func.func @around_a_call(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = math.exp %x : tensor<?xf32>
  %1 = arith.negf %0 : tensor<?xf32>
  %2 = call @reverse(%1) : (tensor<?xf32>) -> tensor<?xf32>
  %3 = arith.mulf %2, %x : tensor<?xf32>
  %4 = math.absf %3 : tensor<?xf32>
  return %4 : tensor<?xf32>
}

// Tensors are values, so a kernel may pass a store. The loads and stores keep their order.
// CHECK-LABEL: @across_side_effects
// CHECK:       memref.store
// CHECK:       memref.load
// CHECK:       memref.store
// CHECK:       memref.load
// CHECK:       fuse.kernel
// CALL: plugin-only
func.func @across_side_effects(%x: tensor<8xf32>, %a: f32, %b: f32) -> tensor<8xf32> {
  %cell = memref.alloca() : memref<f32>
  memref.store %a, %cell[] : memref<f32>
  %first = memref.load %cell[] : memref<f32>
  %0 = tensor.splat %first : tensor<8xf32>
  %1 = arith.mulf %x, %0 : tensor<8xf32>
  memref.store %b, %cell[] : memref<f32>
  %second = memref.load %cell[] : memref<f32>
  %2 = tensor.splat %second : tensor<8xf32>
  %3 = arith.subf %1, %2 : tensor<8xf32>
  return %3 : tensor<8xf32>
}

// The tile is fused, with a size that changes from step to step. It is still inserted in place.
// CHECK-LABEL: @tiled_loop
// CHECK:       scf.for
// CHECK:         affine.min
// CHECK:         fuse.bind
// CHECK:         fuse.kernel
// CHECK:         tensor.insert_slice
// CALL: 10 plugin-only
func.func @tiled_loop(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = tensor.empty(%n) : tensor<?xf32>
  %y = scf.for %i = %c0 to %n step %c4 iter_args(%into = %empty) -> tensor<?xf32> {
    %size = affine.min affine_map<(i)[n] -> (4, n - i)>(%i)[%n]
    %tile = tensor.extract_slice %x[%i] [%size] [1] : tensor<?xf32> to tensor<?xf32>
    %0 = math.exp %tile : tensor<?xf32>
    %1 = arith.addf %0, %tile : tensor<?xf32>
    %next = tensor.insert_slice %1 into %into[%i] [%size] [1] : tensor<?xf32> into tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}

// Sizes that are equal in one branch need not be in the other.
// CHECK-LABEL: @branches
// CHECK:       fuse.kernel
// CHECK:       scf.if
// CHECK:         fuse.kernel
// CHECK:       else
// CHECK:         fuse.kernel
// CALL: 5 5 plugin-only
// CALL: 5 3 plugin-only
func.func @branches(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?xf32>
  %n = tensor.dim %y, %c0 : tensor<?xf32>
  %same = arith.cmpi eq, %m, %n : index
  %e = math.exp %y : tensor<?xf32>
  %z = scf.if %same -> tensor<?xf32> {
    %0 = arith.addf %x, %e : tensor<?xf32>
    %1 = arith.negf %0 : tensor<?xf32>
    scf.yield %1 : tensor<?xf32>
  } else {
    %0 = math.absf %e : tensor<?xf32>
    %1 = math.sqrt %0 : tensor<?xf32>
    scf.yield %1 : tensor<?xf32>
  }
  return %z : tensor<?xf32>
}

// CHECK-LABEL: @blocks
// CHECK:       fuse.kernel
// CHECK:       cf.cond_br
// CHECK:       fuse.kernel
// CALL: plugin-only
func.func @blocks(%x: tensor<4xf32>, %flag: i1) -> tensor<4xf32> {
  %two = arith.constant dense<2.0> : tensor<4xf32>
  %0 = arith.mulf %x, %two : tensor<4xf32>
  cf.cond_br %flag, ^again, ^done(%0 : tensor<4xf32>)
^again:
  %1 = arith.addf %0, %two : tensor<4xf32>
  %2 = math.exp %1 : tensor<4xf32>
  cf.br ^done(%2 : tensor<4xf32>)
^done(%y: tensor<4xf32>):
  return %y : tensor<4xf32>
}

// A recurrence is no reduction.
// CHECK-LABEL: @recurrence
// CHECK:       fuse.kernel
// CHECK:       linalg.reduce
// CHECK:       fuse.kernel
// CALL: plugin-only
func.func @recurrence(%x: tensor<3x5xf32>) -> tensor<3xf32> {
  %start = arith.constant dense<0.5> : tensor<3xf32>
  %0 = math.absf %x : tensor<3x5xf32>
  %1 = linalg.reduce ins(%0 : tensor<3x5xf32>) outs(%start : tensor<3xf32>) dimensions = [1]
    (%in: f32, %state: f32) {
      %sum = arith.addf %in, %state : f32
      %next = math.sqrt %sum : f32
      linalg.yield %next : f32
    }
  %2 = arith.mulf %1, %start : tensor<3xf32>
  return %2 : tensor<3xf32>
}

// The plugin fuses the body, which still ends in the tensor that the loop carries, or it would not
// bufferize. `fusec run` writes the steps out.
// CHECK-LABEL: @few_steps
// CHECK:       scf.for
// CHECK:         fuse.kernel
// CHECK:         linalg.copy
// CALL: 6 6
func.func @few_steps(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<?xf32>, f32) {
  %one = arith.constant 1 : i32
  %five = arith.constant 5 : i32
  %zero = arith.constant 0.0 : f32
  %z:2 = scf.for %i = %one to %five step %one iter_args(%a = %x, %total = %zero) -> (tensor<?xf32>, f32) : i32 {
    %sum = linalg.add ins(%a, %y : tensor<?xf32>, tensor<?xf32>) outs(%a : tensor<?xf32>) -> tensor<?xf32>
    %next = linalg.tanh ins(%sum : tensor<?xf32>) outs(%sum : tensor<?xf32>) -> tensor<?xf32>
    %step = arith.sitofp %i : i32 to f32
    %more = arith.addf %total, %step : f32
    scf.yield %next, %more : tensor<?xf32>, f32
  }
  return %z#0, %z#1 : tensor<?xf32>, f32
}

// An elementwise op on tensors has no destination, yet upstream gives it that of its first operand.
// CHECK-LABEL: @steps_without_destination
// CHECK:       scf.for
// CHECK:         fuse.kernel
// CHECK:         linalg.copy
// CALL: 6
func.func @steps_without_destination(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%a = %x) -> tensor<?xf32> {
    %square = arith.mulf %a, %a : tensor<?xf32>
    %next = math.cos %square : tensor<?xf32>
    scf.yield %next : tensor<?xf32>
  }
  return %y : tensor<?xf32>
}
