from tracecorr.cli import main

main()
