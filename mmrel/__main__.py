from mmrel.cli.main import main

main()
