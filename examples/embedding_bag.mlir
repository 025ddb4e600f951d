// Looks up a row of a table for each token and sums the rows of each sentence. The looked-up rows
// are never stored. A token outside the table is an error, not a stray read.
//
//   fusec run examples/embedding_bag.mlir --dim sentences=2 --dim tokens=5 --print

!tokens = tensor<?x?xi64, #fuse.sizes<sentences, tokens>>
!indices = tensor<?x?x64xi64, #fuse.sizes<sentences, tokens>>
!rows = tensor<?x?x64xbf16, #fuse.sizes<sentences, tokens>>
!bags = tensor<?x64xbf16, #fuse.sizes<sentences>>

func.func @embedding_bag(%table: tensor<1000x64xbf16> {fuse.name = "table"},
                         %tokens: !tokens {fuse.name = "tokens"}) -> !bags {
  %row = fuse.view %tokens (s, t, c) -> (s, t) : !tokens -> !indices
  %column = fuse.iota (s, t, c) -> (c) : !indices
  %rows = fuse.gather %table[%row, %column] : tensor<1000x64xbf16>[!indices, !indices] -> !rows
  %bags = fuse.reduce sum %rows [1] : !rows -> !bags
  return %bags : !bags
}
