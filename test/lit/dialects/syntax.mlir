// RUN: fusec-opt %s | fusec-opt | FileCheck %s
// RUN: fusec-opt %s --mlir-print-op-generic | fusec-opt | FileCheck %s
// RUN: fusec-opt %s --emit-bytecode | fusec-opt | FileCheck %s

// CHECK-LABEL: func.func @expressions
// CHECK-SAME:    #fuse.sizes<(n + 1) floordiv 2, "past + 1", min("d0", 512)>
// CHECK-SAME:    #fuse.symbols<n from 1 to 64, "past + 1">
func.func @expressions(%x: tensor<?x?x?xf32, #fuse.sizes<n ceildiv 2, "past + 1", min(512, d0)>>)
    attributes {fuse.symbols = #fuse.symbols<n from 1 to 64, "past + 1">} {
  // CHECK: fuse.iota (d0, d1) -> (d0 * n - d1 + (d1 mod 3) * 2 - 1)
  %i = fuse.iota (i, j) -> (2 * (j mod 3) + n * i - j - 1) : tensor<2x9xi64>
  // CHECK: fuse.require n * 2 le 512, "too long"
  fuse.require 2 * n le 512, "too long"
  return
}

// CHECK-LABEL: func.func @ops
func.func @ops(%x: tensor<2x3xf32>, %i: tensor<2x3xi64>) {
  // CHECK: fuse.view %{{.*}} (d0, d1) -> (d1, d0)
  %t = fuse.view %x (i, j) -> (j, i) : tensor<2x3xf32> -> tensor<3x2xf32>
  // CHECK: fuse.scan sum %{{.*}} [1] : tensor<2x3xf32>
  %running = fuse.scan sum %x [1] : tensor<2x3xf32>
  // CHECK: fuse.sort descending unsigned %{{.*}} [1] : tensor<2x3xi64> -> tensor<2x1xi64>
  %best = fuse.sort descending unsigned %i [1] : tensor<2x3xi64> -> tensor<2x1xi64>
  // CHECK: fuse.reduce max %{{.*}} [1]
  %m = fuse.reduce max %x [1] : tensor<2x3xf32> -> tensor<2xf32>
  // CHECK: fuse.contract "mk,kn->mn"
  %c = fuse.contract "mk,kn->mn" %x, %t : tensor<2x3xf32>, tensor<3x2xf32> -> tensor<2x2xf32>
  // CHECK: fuse.concat 1
  %j = fuse.concat 1 %x, %c : tensor<2x3xf32>, tensor<2x2xf32> -> tensor<2x5xf32>
  // CHECK: fuse.gather wrap
  %g = fuse.gather wrap %m[%i] : tensor<2xf32>[tensor<2x3xi64>] -> tensor<2x3xf32>
  // CHECK: fuse.scatter wrap sum %
  %s = fuse.scatter wrap sum %m[%i], %x : tensor<2xf32>[tensor<2x3xi64>], tensor<2x3xf32>
  // CHECK: fuse.scatter %
  %r = fuse.scatter %m[%i], %x : tensor<2xf32>[tensor<2x3xi64>], tensor<2x3xf32>
  // CHECK: #fuse.schedule.cpu_along_row<axis = 2, lanes = 8, unroll = 2, when = <m le 1>>
  %k = fuse.kernel "k"(%x) {variants = [#fuse.schedule.cpu_along_row<axis = 2, lanes = 8, unroll = 2, when = <m le 1>>]}
      : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%in: tensor<2x3xf32>):
    fuse.yield %in : tensor<2x3xf32>
  }
  return
}

// CHECK-LABEL: func.func @wider_sums
func.func @wider_sums(%x: tensor<2x3xi8>, %h: tensor<2x3xbf16>) {
  // CHECK: fuse.contract "mk,nk->mn" unsigned %arg0, %arg0 :
  %a = fuse.contract "mk,nk->mn" unsigned %x, %x : tensor<2x3xi8>, tensor<2x3xi8> -> tensor<2x2xi32>
  // CHECK: fuse.contract "mk,nk->mn" %arg0, unsigned %arg0 :
  %b = fuse.contract "mk,nk->mn" %x, unsigned %x : tensor<2x3xi8>, tensor<2x3xi8> -> tensor<2x2xi32>
  // CHECK: fuse.contract {{.*}} -> tensor<2x2xf32>
  %c = fuse.contract "mk,nk->mn" %h, %h : tensor<2x3xbf16>, tensor<2x3xbf16> -> tensor<2x2xf32>
  return
}
