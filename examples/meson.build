examples = []
foreach name : ['pairwise']
  examples += executable(name, name + '.c', dependencies: berth_dep)
endforeach
