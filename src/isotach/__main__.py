from isotach.cli.main import main

main()
