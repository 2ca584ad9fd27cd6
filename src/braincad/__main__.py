from braincad.cli import main

main()
