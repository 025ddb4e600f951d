// RUN: fusec-opt %s -split-input-file -verify-diagnostics -fuse-infer-sizes

func.func @unfixed(%x: tensor<f32>) {
  // expected-error @below {{nothing fixes the size of axis 0}}
  %v = fuse.view %x (i) -> () : tensor<f32> -> tensor<?xf32>
  return
}

// -----

// expected-error @below {{must be a #fuse.sizes with one size for each '?'}}
func.func @encoding(%x: tensor<?xf32, #fuse.sizes<m, n>>) {
  return
}

// -----

// expected-error @below {{axis 0 has the negative size -3}}
func.func @negative(%x: tensor<?xf32, #fuse.sizes<-3>>) {
  return
}
