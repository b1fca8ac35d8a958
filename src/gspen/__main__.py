from gspen.cli import main

main()
