autocmd BufNewFile,BufRead *.tx setfiletype tx
