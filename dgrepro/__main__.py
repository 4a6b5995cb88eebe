from dgrepro.cli import main

main()
